import shutil

import pytest
from nbconvert import HTMLExporter
from nbformat.v4 import new_code_cell, new_notebook, new_output

from nbnn.mailbox_files import VIEW_TYPE, WIDGET_TYPE
from nbnn.views.outputs import live_bundle
from nbnn.views.run.view import RunView
from tests.support import ROOT


@pytest.mark.parametrize("has_state", [False, True])
def test_the_export_has_the_curves_of_a_run_and_its_fork(model, data, connect, tmp_path, has_state):
    run = model.fit(*data, loss="cross_entropy", epochs=2).wait()
    run.fork(1, learning_rate=0.125).wait()
    view = connect(RunView, run).view
    bundle, metadata = live_bundle(view)
    output = new_output("display_data", bundle | {VIEW_TYPE: {}}, metadata=metadata)
    state = {"widgets": {"application/vnd.jupyter.widget-state+json": {"state": {view.model_id: {}}}}}
    notebook = new_notebook(cells=[new_code_cell("run", outputs=[output])], metadata=state if has_state else {})
    # As the wheel installs it.
    (tmp_path / "base").mkdir()
    shutil.copy(ROOT / "extension/nbconvert.json", tmp_path / "base/conf.json")

    page, _ = HTMLExporter(extra_template_basedirs=[str(tmp_path)]).from_notebook_node(notebook)

    assert bundle["image/png"] in page
    assert "0.125" in page
    assert WIDGET_TYPE not in page
