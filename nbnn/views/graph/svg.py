"""A picture as SVG. Attributes hold the light theme, so it stands alone, and classes let a widget's CSS override it."""

from html import escape

from nbnn.views.graph.layout import Point
from nbnn.views.graph.marks import Arrowhead, Curve, Group, Mark, Picture, Rectangle, Role, Text

_KEY_NAMES = {"shape": "ends", "region": "frame"}
_FONTS = "'Helvetica Neue', Helvetica, Arial, 'Liberation Sans', sans-serif"


def to_svg(picture: Picture) -> str:
    width, height = (round(size) for size in picture.size)
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}"'
        f' font-family="{_FONTS}" role="img" aria-label="{escape(picture.description)}">'
        f'<rect class="backdrop" width="100%" height="100%" fill="#fff"/>{"".join(map(_group, picture.groups))}</svg>'
    )


def _group(group: Group) -> str:
    tooltip = f"<title>{escape(group.tooltip)}</title>" if group.tooltip else ""
    key = f' data-{_KEY_NAMES.get(group.kind, "key")}="{group.key}"' if group.key else ""
    return f'<g class="{group.kind}"{key}>{tooltip}{"".join(_mark(mark, group) for mark in group.marks)}</g>'


def _mark(mark: Mark, group: Group) -> str:
    match mark:
        case Rectangle(frame=(left, top, width, height)):
            style = f' fill-opacity="{mark.opacity}"' if mark.opacity < 1 else ""
            style += f' stroke-width="{mark.thickness}"' if mark.outline else ""
            style += ' stroke-dasharray="5 3"' if mark.dashed else ""
            place = f'x="{left:.1f}" y="{top:.1f}" width="{width:.1f}" height="{height:.1f}" rx="{mark.radius:.1f}"'
            return f"<rect {place} {_paint(group, mark.fill, mark.outline, mark.part)}{style}/>"
        case Text(at=(x, y)):
            style = f'font-size="{mark.size}" text-anchor="{mark.anchor}"' + (' font-weight="600"' if mark.bold else "")
            alarm = f'<tspan font-weight="700" {_paint(group, "alarm", None)}>{{}}</tspan>'
            text = "".join((alarm if stressed else "{}").format(escape(piece)) for piece, stressed in mark.pieces())
            paint = _paint(group, mark.role, None, mark.part)
            return f'<text x="{x:.1f}" y="{y:.1f}" {style} {paint}>{text}</text>'
        case Curve(points):
            path = f"M{_points(points[:1])}C{_points(points[1:])}"
            return f'<path d="{path}" stroke-width="1.3" {_paint(group, None, mark.role)}/>'
        case Arrowhead(points):
            return f'<polygon points="{_points(points)}" {_paint(group, mark.role, None)}/>'


def _paint(group: Group, fill: Role | None, stroke: Role | None, part: str = "") -> str:
    roles = {name: role for name, role in (("fill", fill), ("stroke", stroke)) if role is not None}
    classes = " ".join([*(f"{name}-{role}" for name, role in roles.items()), part]).strip()
    colours = {"fill": "none"} | {name: group.colour(role) for name, role in roles.items()}
    return f'class="{classes}" ' + " ".join(f'{name}="{colour}"' for name, colour in colours.items())


def _points(points: list[Point]) -> str:
    return " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
