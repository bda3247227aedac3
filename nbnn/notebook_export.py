"""Lets nbconvert show the stills of views. Given a widget's saved state, it would leave a gap for a script to fill.

The installation names it in the `conf.json` of nbconvert's base template, from which all others inherit.
"""

from typing import Any

from nbconvert.preprocessors import Preprocessor

from nbnn.mailbox_files import VIEW_TYPE, WIDGET_TYPE


class ShowStills(Preprocessor):
    def preprocess(self, nb: Any, resources: Any) -> tuple[Any, Any]:
        bundles = [output.get("data", {}) for cell in nb.cells for output in cell.get("outputs", ())]
        views = [bundle for bundle in bundles if VIEW_TYPE in bundle]
        for bundle in views:
            bundle.pop(WIDGET_TYPE, None)
        # The state holds each view's whole front end, and makes the page fetch scripts from the internet.
        if views and not any(WIDGET_TYPE in bundle for bundle in bundles):
            nb.metadata.pop("widgets", None)
        return nb, resources
