import pytest


def pytest_collection_modifyitems(items):
    """Keras warns wherever it drops a mask, and NumPy about the way in which Keras converts tensors."""
    for item in items:
        if "keras" in item.path.parts[-2:]:
            item.add_marker(pytest.mark.filterwarnings("ignore:::keras"))
