"""The HTTP routes. Each checks who asks, and leaves all work on files to a thread or to the worker."""

import asyncio
import json
import os
from pathlib import Path
from typing import Any, cast, get_args, get_origin, get_type_hints

from jupyter_core.paths import is_hidden
from jupyter_server.auth.decorator import authorized
from jupyter_server.base.handlers import APIHandler
from jupyter_server.serverapp import ServerApp
from jupyter_server.utils import url_path_join
from tornado import web

from nbnn import mailbox_files
from nbnn.errors import FormatError
from nbnn.mailbox_files import Order
from nbnn.server import tables
from nbnn.server.mailboxes import Mailboxes
from nbnn.server.messages import Compare, Dismiss, FileAnswer, FileQuestion, ListArrays, Measure, Refused, Verify
from nbnn.server.worker import Worker

_KEY = "([0-9a-f]+)"
_LONGEST_MESSAGE = 1 << 16


def add_handlers(server: ServerApp) -> None:
    mailboxes = Mailboxes(Path(server.runtime_dir), Path(server.root_dir))
    # Kernels inherit it. Without it, they write no files.
    os.environ[mailbox_files.FOLDER_VARIABLE] = str(mailboxes.folder)
    routes = [
        ("files/(.+)", FileHandler, {"worker": Worker()}),
        ("runs", OverviewHandler, {"mailboxes": mailboxes}),
        (f"orders/{_KEY}", OrderHandler, {"mailboxes": mailboxes}),
        (f"(stills|mirrors)/{_KEY}/{_KEY}", ViewHandler, {"mailboxes": mailboxes}),
    ]
    server.web_app.add_handlers(  # type: ignore[no-untyped-call]
        ".*$", [(url_path_join(server.base_url, "nbnn", route), handler, given) for route, handler, given in routes]
    )


class Handler(APIHandler):
    def message(self, kinds: Any) -> Any:
        """The body, if it is one of a union of tagged messages."""
        body = self.get_json_body() if len(self.request.body) <= _LONGEST_MESSAGE else None
        if not isinstance(body, dict) or not any(_fits(body, kind) for kind in get_args(kinds)):
            raise web.HTTPError(400, "That is no message of nbnn's.")
        return body

    async def reply(self, answer: object) -> None:
        await self.finish(await asyncio.to_thread(json.dumps, answer))


class FileHandler(Handler):
    def initialize(self, worker: Worker) -> None:
        self._worker = worker
        self._folders: list[Path] = []

    @web.authenticated
    @authorized("read", "contents")  # type: ignore[untyped-decorator]
    async def post(self, name: str) -> None:
        question: FileQuestion = self.message(FileQuestion)
        path = await asyncio.to_thread(self._served, name)
        try:
            if question["kind"] == "draw" or question["kind"] == "picture":
                answer = await self._worker.ask(path, question)
            else:
                answer = await asyncio.to_thread(self._look_into, path, question)
        except (FormatError, OSError) as error:
            answer = Refused(kind="refused", message=str(error))
        if answer["kind"] == "refused":
            answer["message"] = self._without_folders(answer["message"])
        elif answer["kind"] == "drawn" and (outcome := answer["outcome"])["kind"] == "failed":
            outcome["message"] = self._without_folders(outcome["message"])
        await self.reply(answer)

    def _without_folders(self, message: str) -> str:
        """Where the server keeps its files is not the browser's business. An OSError spells a path as repr does."""
        prefixes = {f"{each}{os.sep}" for folder in self._folders for each in (folder, folder.resolve())}
        for prefix in sorted({*prefixes, *(repr(each)[1:-1] for each in prefixes)}, key=len, reverse=True):
            message = message.replace(prefix, "")
        return message

    def _look_into(self, path: Path, question: ListArrays | Measure | Compare | Verify) -> FileAnswer:
        if question["kind"] == "list":
            return tables.listed(path)
        file = tables.opened(path, question["version"])
        if question["kind"] == "measure":
            return tables.measured(file, question["first"])
        if question["kind"] == "verify":
            file.verify()
            return {"kind": "verified"}
        other = self._served(question["other"])
        return tables.differences(file, tables.opened(other, tables.version_of(other)), question["first"])

    def _served(self, name: str) -> Path:
        """A file that Jupyter's own contents API would give."""
        contents = cast(Any, self.contents_manager)
        if not hasattr(contents, "_get_os_path"):
            raise web.HTTPError(501, "This server does not keep its files on a disk.")
        # It refuses whatever is outside the root, and has no public equal.
        path = Path(contents._get_os_path(name.strip("/")))
        if not os.path.isfile(path) or (not contents.allow_hidden and is_hidden(path, contents.root_dir)):  # noqa: PTH113
            raise web.HTTPError(404, "There is no such file.")
        self._folders.append(path.parent)
        return path


class MailHandler(Handler):
    # JupyterLab asks every second, which must not keep an idle server from being shut down.
    _track_activity = False

    def initialize(self, mailboxes: Mailboxes) -> None:
        self._mailboxes = mailboxes


class OverviewHandler(MailHandler):
    @web.authenticated
    @authorized("read", "kernels")  # type: ignore[untyped-decorator]
    async def get(self) -> None:
        sessions = await self.session_manager.list_sessions()  # type: ignore[no-untyped-call]
        notebooks = {each["kernel"]["id"]: each["path"] for each in sessions if each["type"] == "notebook"}
        await self.reply(await asyncio.to_thread(self._mailboxes.overview, notebooks))


class OrderHandler(MailHandler):
    @web.authenticated
    @authorized("execute", "kernels")  # type: ignore[untyped-decorator]
    async def post(self, mailbox: str) -> None:
        order: Order | Dismiss = self.message(Order | Dismiss)
        try:
            if order["kind"] == "dismiss":
                await asyncio.to_thread(self._mailboxes.dismiss, mailbox, order["key"])
            else:
                await asyncio.to_thread(self._mailboxes.send, mailbox, order)
        except FileNotFoundError:
            raise web.HTTPError(404, "That kernel is gone.") from None
        await self.reply(None)


class ViewHandler(MailHandler):
    @web.authenticated
    @authorized("read", "kernels")  # type: ignore[untyped-decorator]
    async def get(self, kind: str, mailbox: str, view: str) -> None:
        read: Any = self._mailboxes.still if kind == "stills" else self._mailboxes.mirror
        await self.reply(await asyncio.to_thread(read, mailbox, view))


def _fits(body: dict[str, Any], kind: Any) -> bool:
    fields = get_type_hints(kind)
    if body.keys() != fields.keys() or body["kind"] not in get_args(fields.pop("kind")):
        return False
    return all(each is Any or isinstance(body[name], get_origin(each) or each) for name, each in fields.items())
