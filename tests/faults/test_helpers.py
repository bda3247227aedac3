import numpy as np
import pytest
from numpy.testing import assert_array_equal

from nbnn.backends.cpu.device import CpuDevice
from nbnn.backends.cpu.team import Team
from nbnn.graph.node import variable
from nbnn.graph.program import Assignment


def test_an_interrupt_while_helpers_are_called_leaves_no_work_behind(monkeypatch):
    def interrupted(*_):
        raise KeyboardInterrupt

    device, x, y = CpuDevice(threads=2), variable((512, 512)), variable((512, 512))
    buffers = {each: device.upload(np.ones(each.shape, each.dtype)) for each in (x, y)}
    program = device.compile([Assignment(y, x @ x)], buffers)
    monkeypatch.setattr(Team, "help", interrupted)

    with pytest.raises(KeyboardInterrupt):
        device.run([(program, 2)])

    assert_array_equal(buffers[y].read(), 512)
