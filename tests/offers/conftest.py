import pytest

from tests.notebook_shell import notebook_shell


@pytest.fixture
def notebook():
    with notebook_shell() as made:
        yield made
