import base64
import io
import time

import numpy as np
from numpy.testing import assert_array_equal
from PIL import Image

import nbnn
from nbnn.views.run.samples import pictures_of
from nbnn.views.run.view import RunView
from tests.api.samples import ENDLESS, linear


def climbing(step, x):
    step.minimize(-step.model(x))
    step.show("<b>weight</b>", step.model(x))


def test_the_samples_follow_the_run_back_and_forth_and_end_in_its_still(connect):
    # Unchecked, so small a model would take all its steps before the second sample.
    slowly = {"steps": ENDLESS, "callbacks": [lambda run: time.sleep(0.001)]}
    run = linear(0).fit([1], train_step=climbing, optimizer=nbnn.optimizers.SGD(2**-10), **slowly)
    browser = connect(RunView, run)

    def captions():
        return [each["caption"] for each in browser.state["samples"]]

    browser.wait_until(lambda: run.step > 512 and captions())
    first = captions()
    browser.wait_until(lambda: captions() != first)
    run.pause()
    run.rewind(512)
    browser.wait_until(lambda: captions() == ["<b>weight</b> at step 512: values from 0.5 to 0.5"])
    assert Image.open(io.BytesIO(base64.b64decode(browser.state["samples"][0]["png"]))).format == "PNG"
    run.stop()
    assert "&lt;b&gt;weight&lt;/b&gt; at step 512" in browser.view.still().svg
    assert run.plot().axes[-1].images


def test_images_of_either_layout_lie_in_a_grid_on_one_scale():
    images = np.linspace(-1, 1, 9)[:, None, None, None] * np.ones((9, 8, 8, 3))

    (caption, grid), (_, same) = pictures_of({"a": images, "b": np.moveaxis(images, 3, 1)}, 1200)

    assert caption == "a at step 1,200: values from -1 to 1"
    assert grid.size == (8 * 66 - 2, 2 * 66 - 2)
    assert [grid.getpixel(place)[0] for place in [(0, 0), (4 * 66, 0), (0, 66)]] == [0, 128, 255]
    assert_array_equal(grid, same)


def test_sets_of_points_share_their_axes_and_anything_else_is_drawn_too():
    shown = {
        "near": np.zeros((3, 2)),
        "far": np.array([[4, 2], [np.nan, 0]]),
        "one": np.array(3),
        "lost": np.full((2, 9), np.inf),
    }

    near, far, *others = pictures_of(shown, 1)

    assert near.caption == "near at step 1: x from 0 to 4, y from 0 to 2"
    assert far.caption == "far at step 1: x from 0 to 4, y from 0 to 2, and some NaN or infinite"
    assert (near.image.getbbox()[0], far.image.getbbox()[1]) == (2, 2)
    assert all(each.image.getbbox() for each in others)
