import importlib
import re
from typing import get_args, is_typeddict

import pytest

from tests.support import ROOT

VIEWS = ROOT / "nbnn/views"
MODULES = sorted(path.relative_to(VIEWS).with_suffix("").as_posix() for path in VIEWS.rglob("*messages.py"))
MIRRORS = {module: f"nbnn.views.{module.replace('/', '.')}" for module in MODULES}
MIRRORS |= {"lab/messages": "nbnn.server.messages", "lab/exchange": "nbnn.mailbox_files"}


@pytest.mark.parametrize("module", MIRRORS)
def test_both_sides_declare_the_same_messages_fields_and_tags(module):
    source = (ROOT / f"extension/src/{module}.ts").read_text()
    messages = importlib.import_module(MIRRORS[module])
    aliases = dict(re.findall(r"export type (\w+) =\s*('.*?');", source, re.S))

    def tags_in(kind):
        return re.findall(r"'(\w+)'", aliases.get(kind, kind))

    in_typescript = {
        name: {field: tags_in(kind) for field, kind in re.findall(r"^  (\w+):\s(.*?);", body, re.M | re.S)}
        for name, body in re.findall(r"export interface (\w+) \{(.*?)\n\}", source, re.S)
    }

    def tags(kind):
        return [each for each in get_args(kind) if isinstance(each, str)]

    assert in_typescript == {
        name: {field: tags(kind) for field, kind in message.__annotations__.items()}
        for name, message in vars(messages).items()
        if is_typeddict(message) and message.__module__ == messages.__name__
    }
