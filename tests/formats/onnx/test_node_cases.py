"""ONNX's own tests of its operators."""

import os
import re

import pytest

from nbnn.layers.onnx.table import OPERATORS
from tests.formats.onnx.node_cases import plain_cases, refusal_or_check

DEVICE = os.environ.get("NBNN_ONNX_DEVICE", "reference")
# All that a case of known operators may be refused for.
LIMITS = "empty array|selects nothing|type uint(32|64)|at random|has a seed|of opset 8|Slice, which needs its starts"


@pytest.mark.wide
def test_each_case_passes_or_is_refused_and_most_pass(tmp_path):
    cases = plain_cases()

    refused = {case.name: why for case in cases if (why := refusal_or_check(case, tmp_path / "case.onnx", DEVICE))}

    known = {case.name for case in cases if all(node.op_type in OPERATORS for node in case.model.graph.node)}
    assert not {name: why for name, why in refused.items() if name in known and not re.search(LIMITS, why)}
    assert len(cases) - len(refused) >= 0.85 * len(cases)
