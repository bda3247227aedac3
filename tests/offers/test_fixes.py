"""Each fix of a shape error, pasted into the notebook that made the mistake."""

import pytest

import nbnn
from nbnn.views.graph.remedies import remedies_of

START = "image = nbnn.Input((8, 8, 1))\n"
BRANCHES = 'fine, wide = L.Conv2D(16, 3, padding="same")(image), L.Conv2D(32, 3, padding="same")(image)\n'
BLOCK = """\
def block(x, filters):
    fine = L.Conv2D(16, 3, padding="same")(x)  # Kept.
    wide = L.Conv2D(filters=filters, kernel_size=1)(x)
    return L.Merge(mode="sum")([fine, wide])
"""
HELPER = "def conv(x, filters):\n    return L.Activation('relu')(L.Conv2D(filters, 1)(x))\n"
MISTAKES = {
    "variables": (BRANCHES, 'both = L.Merge(mode="sum")([fine, wide])'),
    "shorthand": (BRANCHES, "both = L.Add(name='层 1')([fine, wide])"),
    "function": (BRANCHES, 'both = nbnn.merge([fine, wide], mode="sum")'),
    "named layer": (BRANCHES + "join = L.Merge()", "both = join([fine, wide])"),
    "operator": (BRANCHES, "both = fine + wide"),
    "strided operator": ("", "both = image + L.Conv2D(4, 3, strides=2, padding='same')(image)"),
    "inline": ("", "é = 'é'; both = L.Merge()([L.Conv2D(4, 1)(image), L.Conv2D(6, 1)(image)])"),
    "in a function": (BLOCK, "both = block(image, 32)"),
    "by a helper": (HELPER, "both = L.Merge()([conv(image, 4), conv(image, 6)])"),
    "by a helper in a function": (
        HELPER + "def make():\n    a = conv(image, 4)\n    return L.Add()([a, conv(a, 6)])",
        "both = make()",
    ),
    "in a constructor": (
        "class Net(nbnn.Model):\n    def __init__(self, x):\n"
        "        super().__init__(x, L.Add()([L.Dense(2)(x), L.Dense(3)(x)]))",
        "both = Net(nbnn.Input((4,)))",
    ),
    "in a loop": ("", "both = image\nfor _ in range(3):\n    both = L.Conv2D(2, 4)(both)"),
    "skips in a loop": (
        "def unet(x):\n    skips = []\n    for _ in range(3):\n"
        "        skips.append(x)\n        x = L.MaxPooling2D(2)(x)\n    for _ in range(3):\n"
        "        x = L.Merge(mode='concat')([L.UpSampling2D(2)(x), skips.pop()])\n    return x",
        "both = unet(nbnn.Input((9, 9, 1)))",
    ),
    "sequential": ("", "both = nbnn.Sequential([\n    image,\n    L.Conv2D(2, 5),\n    L.Conv2D(2, 5),\n])"),
    "sequential without channels": ("", "both = nbnn.Sequential([nbnn.Input((8, 8)), L.Conv2D(2, 3)])"),
    "added": ("both = nbnn.Sequential([nbnn.Input((8, 8))])", "both.add(L.Conv2D(2, 3))"),
    "nested model": (
        "head = nbnn.Sequential([nbnn.Input((8,)), L.Dense(2)])\npoint = nbnn.Input((4,))",
        "both = head(L.Dense(5)(point))",
    ),
    "edit of a tensor": ("both = L.Conv2D(8, 3)(image)", "both.layer.configure(kernel_size=9)"),
    "edit of two layers": ("both = L.Conv2D(2, 3)(L.Conv2D(2, 3)(image))", "both.layer.configure(kernel_size=7)"),
    "edit of a model": (
        "nets = [nbnn.Sequential([image, L.Conv2D(8, 3)])]\nboth = nets[0]",
        "nets[0].layers[0].configure(kernel_size=9)",
    ),
}


def fixes_after(notebook, setup, mistake):
    notebook.variables.pop("both", None)
    notebook.run(START + setup)
    error = notebook.error_of(mistake)
    assert isinstance(error, nbnn.ShapeError)
    return remedies_of(error)


@pytest.mark.parametrize("case", MISTAKES)
def test_every_fix_runs_and_gives_what_the_failed_statement_would_have(notebook, case):
    count = len(fixes_after(notebook, *MISTAKES[case]))
    assert count

    for place in range(count):
        notebook.run(fixes_after(notebook, *MISTAKES[case])[place]["code"])

        assert isinstance(notebook["both"], nbnn.Tensor | nbnn.Model)
    notebook.assert_decoys_are_untouched()


def test_a_fix_is_the_users_own_statement(notebook):
    codes = [each["code"] for each in fixes_after(notebook, *MISTAKES["variables"])]

    assert codes[0] == 'wide.layer.configure(filters=16)\nboth = L.Merge(mode="sum")([fine, wide])'
    assert 'both = L.Merge(mode="concat", concat_axis=3)([fine, wide])' in codes


def test_a_fix_in_a_function_mends_the_function(notebook):
    fix = fixes_after(notebook, *MISTAKES["in a function"])[1]
    notebook.run(fix["code"] + "\nagain = block(image, 32)")

    assert fix["description"] == "Give conv1 filters=32, in every call of block"
    assert fix["code"] == BLOCK.replace("(16,", "(32,") + "\nboth = block(image, 32)"
    assert notebook["again"].shape == (None, 8, 8, 32)


def test_a_projection_in_a_block_acts_only_in_the_calls_that_need_one(notebook):
    block = "def block(x, filters, step):\n    return x + L.Conv2D(filters, 3, strides=step, padding='same')(x)"
    calls = "both = block(block(block(image, 1, 1), 4, 2), 8, 2)"

    notebook.run(fixes_after(notebook, block, calls)[0]["code"])

    assert notebook["both"].shape == (None, 2, 2, 8)
    projections = (1 + 1) * 4 + (4 + 1) * 8
    assert nbnn.Model(notebook["image"], notebook["both"]).count_params() == 10 + 40 + 37 * 8 + projections


def test_the_fix_of_an_edit_changes_that_layer(notebook):
    notebook.run(fixes_after(notebook, *MISTAKES["edit of a tensor"])[0]["code"])

    assert notebook["both"].layer.kernel_size == (9, 9)
    assert notebook["both"].shape == (None, 8, 8, 8)


def test_a_fix_for_code_outside_the_notebook_cannot_run(notebook):
    notebook.run(
        f"library = {{'L': L}}\nexec({BLOCK!r}, library)\nconv1 = conv2 = L.Conv2D(1, 1)(nbnn.Input((8, 8, 1)))"
    )

    for fix in fixes_after(notebook, "", "library['block'](image, 32)"):
        assert isinstance(notebook.error_of(fix["code"]), SyntaxError)
