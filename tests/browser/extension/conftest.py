import pytest

from tests.browser.extension.site import Site
from tests.browser.lab import jupyter_lab
from tests.browser.wheel import BUILT_EXTENSION, python_with_wheel
from tests.support import need


@pytest.fixture(scope="session")
def installed(tmp_path_factory):
    need(BUILT_EXTENSION.exists(), "the JupyterLab extension is not built")
    return python_with_wheel(tmp_path_factory.mktemp("wheel"))


@pytest.fixture
def app():
    return "jupyterlab"


@pytest.fixture
def site(page, installed, app, tmp_path):
    """A server with the extension, under a URL prefix as on JupyterHub, which no request may leave.

    The browser's console must show no error meanwhile.
    """
    folder, home = tmp_path / "work", tmp_path / "jupyter"
    folder.mkdir()
    page.set_viewport_size({"width": 1300, "height": 900})
    with jupyter_lab(folder, home, installed, app, ["--ServerApp.base_url=/user/ada/"]) as (address, token):
        site = Site(page, folder, home, address, token)
        try:
            yield site
        finally:
            page.screenshot(path=tmp_path / "last.png")
        assert [url for url in site.requests if not url.startswith((address, "blob:", "data:"))] == []
        # Notebook 7 logs errors about its own settings, with or without nbnn.
        assert [error for error in site.errors if "nbnn" in error or "/static/notebook/" not in error] == []
