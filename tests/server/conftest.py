import json
import urllib.error
import urllib.request

import pytest

from tests.browser.lab import jupyter_lab

# The token's user may do all but what a request's own header forbids.
_CONFIG = """\
from jupyter_server.auth import Authorizer

class ByHeader(Authorizer):
    def is_authorized(self, handler, user, action, resource):
        return handler.request.headers.get("Forbid") != f"{action} {resource}"

c.ServerApp.authorizer_class = ByHeader
"""


class Client:
    def __init__(self, folder, home, address, token):
        self.folder, self.home, self._address, self._token = folder, home, address, token

    def request(self, route, body=None, *, token=True, forbid=""):
        """The status and the answer."""
        headers = {"Forbid": forbid} | ({"Authorization": f"token {self._token}"} if token else {})
        request = urllib.request.Request(self._address + route, body and json.dumps(body).encode(), headers)
        try:
            response = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request)
        except urllib.error.HTTPError as error:
            response = error
        with response:
            return response.status, json.load(response) if response.status < 300 else None

    def ask(self, name, kind, **details):
        status, answer = self.request(f"nbnn/files/{name}", {"kind": kind, **details})
        assert status == 200
        return answer


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    top = tmp_path_factory.mktemp("server")
    folder, home, config = top / "work", top / "jupyter", top / "config.py"
    folder.mkdir()
    config.write_text(_CONFIG)
    options = [
        f"--config={config}",
        "--ServerApp.base_url=/user/ada/",
        "--ServerApp.jpserver_extensions=nbnn.server=True",
    ]
    with jupyter_lab(folder, home, options=options) as (address, token):
        yield Client(folder, home, address, token)
