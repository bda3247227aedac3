"""The manual's samples run, its links lead somewhere, and its reference lacks no public name."""

import re
import runpy

import pytest

import nbnn
from tests.api.resnets import pretrained
from tests.support import EXAMPLES, ROOT

PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").rglob("*.md"))]
FENCE = re.compile(r"(?P<skipped><!-- not run: [^\n]+ -->\n+)?^```(?P<language>\w*)\n(?P<code>.*?)^```$", re.M | re.S)


def each_of(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.relative_to(ROOT).as_posix())


def script_of(page):
    """Each line keeps its number, so that a traceback points into the page."""
    text, script = page.read_text("utf-8"), ""
    for fence in FENCE.finditer(text):
        if fence["language"] == "python" and not fence["skipped"]:
            script += "\n" * (text.count("\n", 0, fence.start("code")) - script.count("\n")) + fence["code"]
    return script


def prose_of(page):
    return FENCE.sub("", page.read_text("utf-8"))


def links_of(page):
    """The file and the anchor of each link inside the repository."""
    targets = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", re.sub(r"`[^`]*`", "", prose_of(page)))
    return [((page.parent / file).resolve() if file else page, anchor) for file, anchor in targets]


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.wide
@each_of(list(filter(script_of, PAGES)))
def test_the_samples_of_a_page_run_from_top_to_bottom(page, tmp_path, monkeypatch):
    script = tmp_path / f"{page.name}.py"
    script.write_text(script_of(page), "utf-8")
    if "hf_hub_download" in script_of(page):
        pretrained(18)
    monkeypatch.chdir(tmp_path)

    runpy.run_path(str(script), run_name="__main__")

    for run in nbnn.runs():
        if run.state in ("queued", "running"):
            run.wait()


@each_of(PAGES)
def test_every_link_leads_to_a_file_and_a_heading(page):
    broken = [
        f"{file.name}#{anchor}"
        for file, anchor in links_of(page)
        if not file.exists() or (anchor and anchor not in anchors_of(file))
    ]

    assert not broken


def test_the_index_lists_every_page_and_the_readme_every_example():
    index = ROOT / "docs" / "README.md"

    pages = {*index.parent.glob("*.md"), *index.parent.glob("reference/*.md")}
    assert pages - {file for file, _ in links_of(index)} == {index}
    assert not set(EXAMPLES.glob("*.ipynb")) - {file for file, _ in links_of(ROOT / "README.md")}


def test_the_api_reference_asks_for_every_public_name():
    pages = "".join(page.read_text("utf-8") for page in (ROOT / "docs" / "api").glob("*.md"))

    assert set(re.findall(r"^::: nbnn\.(\w+)$", pages, re.M)) == {*nbnn.__all__, "sklearn"}


def test_every_op_layer_and_loss_has_a_docstring_for_the_api_reference():
    public = [(nbnn.ops, nbnn.ops.BY_NAME), (nbnn.layers, nbnn.layers.__all__), (nbnn.losses, nbnn.losses.__all__)]

    assert not [name for module, names in public for name in names if not getattr(module, name).__doc__]
