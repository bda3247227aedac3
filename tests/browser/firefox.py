"""Debian's Firefox, driven over WebDriver BiDi. Playwright needs commands that its releases lack."""

import base64
import itertools
import json
import shutil
import subprocess
from contextlib import closing, contextmanager, suppress

import websocket

from tests.browser.lab import PATIENCE, eventually

_FIND = """(selector, text) => [...document.querySelectorAll(selector)]
  .find((each) => each.checkVisibility() && !each.disabled && each.textContent.includes(text))"""


def firefox():
    return shutil.which("firefox-esr") or shutil.which("firefox")


class Tab:
    def __init__(self, socket):
        self._socket, self._numbers, self.errors = socket, itertools.count(), []
        self._ask("session.new", capabilities={"alwaysMatch": {"unhandledPromptBehavior": "accept"}})
        self._ask("session.subscribe", events=["log.entryAdded"])
        # In the first tab, the address bar keeps the focus.
        self._context = self._ask("browsingContext.create", type="tab")["context"]
        self._tell("browsingContext.setViewport", viewport={"width": 1300, "height": 2200})

    def visit(self, address):
        self._tell("browsingContext.navigate", url=address, wait="complete")

    def wait_for(self, selector, text=""):
        """The first visible and enabled element that has the text."""
        arguments = [{"type": "string", "value": each} for each in (selector, text)]
        call = {"functionDeclaration": _FIND, "arguments": arguments, "awaitPromise": False}
        target = {"context": self._context}
        return eventually(lambda: self._ask("script.callFunction", target=target, **call)["result"].get("sharedId"))

    def click(self, selector, text=""):
        origin = {"type": "element", "element": {"sharedId": self.wait_for(selector, text)}}
        moves = [{"type": "pointerMove", "x": 0, "y": 0, "origin": origin}]
        moves += [{"type": kind, "button": 0} for kind in ("pointerDown", "pointerUp")]
        self._tell("input.performActions", actions=[{"type": "pointer", "id": "mouse", "actions": moves}])

    def type(self, text):
        keys = [{"type": kind, "value": key} for key in text for kind in ("keyDown", "keyUp")]
        self._tell("input.performActions", actions=[{"type": "key", "id": "keyboard", "actions": keys}])

    def picture(self, path):
        path.write_bytes(base64.b64decode(self._tell("browsingContext.captureScreenshot")["data"]))

    def _tell(self, method, **parameters):
        return self._ask(method, context=self._context, **parameters)

    def _ask(self, method, **parameters):
        self._socket.send(json.dumps({"id": (number := next(self._numbers)), "method": method, "params": parameters}))
        while (message := json.loads(self._socket.recv())).get("id") != number:
            if message.get("params", {}).get("level") == "error":
                self.errors.append(json.dumps(message["params"]))
        assert message["type"] == "success", message
        return message["result"]


@contextmanager
def firefox_tab(profile):
    profile.mkdir()
    # Without names, it reaches nothing but the test's own server.
    (profile / "user.js").write_text('user_pref("network.dns.disabled", true);')

    def port():
        with suppress(FileNotFoundError, json.JSONDecodeError):
            return json.loads((profile / "WebDriverBiDiServer.json").read_text())["ws_port"]
        return None

    with subprocess.Popen([firefox(), "--headless", "--remote-debugging-port=0", "--profile", profile]) as browser:
        try:
            address = f"ws://127.0.0.1:{eventually(port)}/session"
            with closing(websocket.create_connection(address, PATIENCE, suppress_origin=True)) as socket:
                tab = Tab(socket)
                try:
                    yield tab
                finally:
                    tab.picture(profile.parent / "last.png")
        finally:
            browser.terminate()
