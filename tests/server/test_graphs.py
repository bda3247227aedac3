import ast

import nbnn
from nbnn import layers as L
from nbnn.server import drawing, graphs


def test_no_name_of_a_file_can_add_a_line_to_the_cell_that_loads_it(tmp_path):
    name = '层")\\\n\N{LINE SEPARATOR}!ls\x85%pwd\N{RIGHT-TO-LEFT OVERRIDE}.nbnn'
    nbnn.Sequential([nbnn.Input((4,)), L.Dense(2)]).save(tmp_path / name)

    code = drawing.answer(tmp_path / name, {"kind": "draw", "viewer": "v", "shapes": {}, "command": None})["code"]

    graphs._slot.cache_clear()
    assert [line.isprintable() for line in code.splitlines()] == [True] * 4
    assert ast.parse(code).body[1].value.args[0].value == name
    assert "层" in code
