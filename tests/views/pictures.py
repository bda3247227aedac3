"""Reads the SVG of a graph."""

from xml.etree import ElementTree

TIMES = "\N{MULTIPLICATION SIGN}"


def groups(svg, kind):
    return list(ElementTree.fromstring(svg).iterfind(f".//{{*}}g[@class='{kind}']"))


def texts(svg, kind):
    """The lines of text in each group of one kind."""
    return [["".join(text.itertext()) for text in group.iterfind("{*}text")] for group in groups(svg, kind)]


def shapes(svg):
    return [shape for (shape,) in texts(svg, "shape")]


def names(svg, kind="layer"):
    return [group.find("{*}title").text.split("\n")[0] for group in groups(svg, kind)]


def stressed(svg):
    return [span.text for span in ElementTree.fromstring(svg).iterfind(".//{*}tspan")]


def drawn(browser):
    return browser.state["drawing"]["svg"]


def key_of(browser, name):
    return browser.ask("find", query=name)["matches"][0]["key"]
