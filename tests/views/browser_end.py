"""Stands where the browser would: keeps what a widget sends, and clicks its buttons."""

import json
import threading

import numpy as np
from comm.base_comm import BaseComm


class BrowserEnd(BaseComm):
    def __init__(self, **settings):
        self.state, self.curves, self.replies, self.updates = {}, {}, [], []
        self.status = None
        self._arrived = threading.Condition()
        super().__init__(**settings)

    def publish_msg(self, msg_type, data=None, metadata=None, buffers=None, **keys):
        data = json.loads(json.dumps(data or {}, allow_nan=False))
        tables = (np.frombuffer(each, "<f4").reshape(-1, 4) for each in buffers or ())
        with self._arrived:
            self.state |= data.get("state", {})
            content = data.get("content", {})
            if data.get("state", {}).keys() & {"snapshot", "compared"}:
                self.curves = {path[-1]: rows for path, rows in zip(data["buffer_paths"], tables, strict=True)}
            if snapshot := data.get("state", {}).get("snapshot"):
                self._note(snapshot | {"kind": "snapshot"})
            elif content.get("kind") == "delta":
                for splice, rows in zip(content["splices"], tables, strict=True):
                    kept = self.curves.get(splice["name"], rows[:0])[: splice["offset"]]
                    self.curves[splice["name"]] = np.concatenate([kept, rows])
                self._note(content)
            elif content.get("kind") == "reply":
                content["outcome"] |= {"data": buffers[0]} if buffers else {}
                self.replies.append(content)
            self._arrived.notify_all()

    def _note(self, update):
        self.status = update["status"]
        self.updates.append(update | {"curves": dict(self.curves)})

    def ask(self, kind, **details):
        buffers = [memoryview(details.pop("data"))] if "data" in details else []
        request = {"kind": "request", "ticket": str(len(self.replies)), "command": {"kind": kind, **details}}
        self.handle_msg({"content": {"data": {"method": "custom", "content": request}}, "buffers": buffers})
        self.wait_until(lambda: self.replies and self.replies[-1]["ticket"] == request["ticket"])
        return self.replies[-1]["outcome"]

    def wait_until(self, condition):
        with self._arrived:
            assert self._arrived.wait_for(condition, timeout=120)

    def wait_for_state(self, state):
        self.wait_until(lambda: self.status["state"] == state)
