"""The still charts."""

import numpy as np

from nbnn.views.run.plotting import Line, Plot, figure_of


def test_a_large_falling_curve_keeps_clear_of_the_legend_and_leaves_the_title_in_place():
    steps = np.arange(1.0, 21)
    rows = np.column_stack([steps, *[4e8 / steps] * 3])
    figure = figure_of(Plot({"mae": [Line("mae", "#1f77b4", False, rows)]}, [], "epoch"))
    figure.draw_without_rendering()
    (axes,) = figure.axes

    assert not axes.get_legend().get_window_extent().count_contains(axes.transData.transform(rows[:, :2]))
    assert not axes.yaxis.get_offset_text().get_text()
    assert "400M" in [each.get_text() for each in axes.get_yticklabels()]
