"""The picture of a search for a learning rate."""

from typing import TYPE_CHECKING

import numpy as np

from nbnn.api.rate_search import RateSearch
from nbnn.views.run.plotting import BLUE, GREY, ORANGE, RED, drawn_still, dress, new_figure
from nbnn.views.still import Still

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def rate_still(search: RateSearch) -> Still:
    return drawn_still(lambda: rate_figure(search), str(search))


def rate_figure(search: RateSearch) -> "Figure":
    figure = new_figure(5.6, 2.9)
    figure.subplots_adjust(0.1, 0.16, 0.97, 0.88)
    axes, stable = figure.add_subplot(), np.isfinite(search.losses)
    axes.set_xscale("log")
    axes.plot(search.rates[stable], search.losses[stable], color=BLUE, marker="o", markersize=4, label="a trial")
    axes.axhline(search.untrained_loss, color=GREY, linewidth=1, linestyle="--", label="without training")
    axes.axvline(search.rate, color=ORANGE, linewidth=1.6, label=f"use {search.rate:g}")
    if len(blown := search.rates[~stable]):
        axes.margins(y=0.15)
        top = axes.get_xaxis_transform()
        axes.plot(blown, np.full(len(blown), 0.95), "x", color=RED, transform=top, label="blew up")
    dress(axes, f"loss after {search.steps:,} steps", "learning rate")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.minorticks_off()
    return figure
