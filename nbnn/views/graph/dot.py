"""A diagram as DOT, for users who want to restyle it or draw it with their own Graphviz."""

import graphviz

from nbnn.views.graph.diagram import Diagram

_CLUSTER = {"style": "rounded,dashed", "labeljust": "l"}


def to_digraph(diagram: Diagram) -> graphviz.Digraph:
    font = {"fontname": "Helvetica", "fontsize": "11"}
    graph = graphviz.Digraph(node_attr={"shape": "box", "style": "rounded,filled", **font}, edge_attr=font)
    holders = {None: graph} | {
        index: graphviz.Digraph(
            f"cluster{index}", graph_attr={"label": _label(region.name), "color": region.colour, **_CLUSTER, **font}
        )
        for index, region in enumerate(diagram.regions)
    }
    for index, box in enumerate(diagram.boxes):
        holders[box.region].node(
            f"layer{index}",
            _label(box.name, box.caption, " · ".join([box.params, *box.tags])),
            color=box.colour,
            fillcolor=f"{box.colour}22",
            shape="ellipse" if box.sign else None,
            peripheries="2" if box.folded else None,
        )
    for index, region in reversed(list(enumerate(diagram.regions))):
        holders[region.parent].subgraph(holders[index])
    for index, arrow in enumerate(diagram.arrows):
        ends = [f"end{index}" if end is None else f"layer{end}" for end in (arrow.source, arrow.target)]
        if arrow.is_loose:
            graph.node(f"end{index}", shape="point")
        graph.edge(*ends, label=f" {arrow.shape}")
    return graph


def _label(*lines: str) -> str:
    """Graphviz reads backslash escapes and HTML entities even in a quoted label, and <...> as markup."""
    plain = (line.replace("&", "&amp;").replace("\\", "\\\\") for line in lines)
    label: str = graphviz.nohtml("\\n".join(plain))
    return label
