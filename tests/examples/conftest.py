import nbformat
import pytest
from nbclient import NotebookClient

from tests.support import EXAMPLES, ROOT


@pytest.fixture
def execute(tmp_path, monkeypatch):
    """Runs a notebook in an empty folder, and gives the outputs of each cell by its id."""
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))

    def run(name, last="print(result['accuracy'])"):
        notebook = nbformat.read(EXAMPLES / name, as_version=4)
        notebook.cells.append(nbformat.v4.new_code_cell(last, id="last"))
        NotebookClient(notebook, timeout=900, resources={"metadata": {"path": tmp_path}}).execute()
        return {cell.id: cell.get("outputs") for cell in notebook.cells}

    return run
