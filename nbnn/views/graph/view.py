"""The graph widget."""

import time
from collections.abc import Callable, Hashable

import traitlets

from nbnn.api.model import Model
from nbnn.layers.layer import Layer
from nbnn.layers.tensor import Tensor
from nbnn.views import files
from nbnn.views.graph.diagram import diagram_of
from nbnn.views.graph.marks import Picture
from nbnn.views.graph.picture import picture_of
from nbnn.views.graph.png import to_png
from nbnn.views.graph.svg import to_svg
from nbnn.views.messages import Command, Drawing, Outcome
from nbnn.views.still import Still
from nbnn.views.view import View

_LEAST_REST = 0.1
_REST_PER_SECOND_OF_DRAWING = 10


def graph_still(subject: Layer | Tensor, picture: Picture | None = None) -> Still:
    picture = picture or picture_of(diagram_of(subject))
    return Still(repr(subject), to_svg(picture), to_png(picture))


class GraphView(View):
    """It redraws on the thread that changes the layers, since only that thread sees them in a consistent state.

    A loop that adds many layers gets a redraw now and then, and a last one when its cell ends.
    """

    bundle = "graph"

    drawing = traitlets.Dict().tag(sync=True)
    has_files = traitlets.Bool().tag(sync=True)

    def __init__(self, subject: Layer | Tensor) -> None:
        self._subject = subject
        self._disconnects: list[Callable[[], None]] = []
        self._resting_until = 0.0
        super().__init__(drawing=self._draw(), has_files=isinstance(subject, Model))

    def still(self) -> Still:
        return graph_still(self._subject, self._picture)

    def edition(self) -> Hashable:
        if self._stale:
            self.drawing = dict(self._draw())
        return str(self.drawing["svg"])

    def perform(self, command: Command) -> Outcome:
        if not isinstance(self._subject, Model):
            return super().perform(command)
        return files.perform(command, self._subject)

    def close(self) -> None:
        self._watch([])
        super().close()

    def _draw(self) -> Drawing:
        diagram = diagram_of(self._subject)
        self._picture = picture_of(diagram)
        self._stale = False
        self._watch(diagram.layers)
        return Drawing(title=diagram.title, summary=diagram.summary, svg=to_svg(self._picture))

    def _watch(self, layers: list[Layer]) -> None:
        for disconnect in self._disconnects:
            disconnect()
        # Not a bound method, with which a deep copy of a layer would try to copy this widget.
        self._disconnects = [layer.changed.connect(lambda: self._layer_changed()) for layer in layers]

    def _layer_changed(self) -> None:
        self._stale = True
        started = time.monotonic()
        if started >= self._resting_until:
            self.drawing = dict(self._draw())
            took = time.monotonic() - started
            self._resting_until = started + took + max(_LEAST_REST, _REST_PER_SECOND_OF_DRAWING * took)
