import re
from typing import Literal, get_args, get_origin, is_typeddict

from nbnn.views import messages
from tests.support import ROOT


def test_both_sides_declare_the_same_messages_fields_and_tags():
    source = (ROOT / "extension/src/messages.ts").read_text()
    in_typescript = {
        name: {field: re.findall(r"'(\w+)'", kind) for field, kind in re.findall(r"^  (\w+): (.*);", body, re.M)}
        for name, body in re.findall(r"export interface (\w+) \{(.*?)\n\}", source, re.S)
    }

    def tags(kind):
        return list(get_args(kind)) if get_origin(kind) is Literal else []

    assert in_typescript == {
        name: {field: tags(kind) for field, kind in message.__annotations__.items()}
        for name, message in vars(messages).items()
        if is_typeddict(message)
    }
