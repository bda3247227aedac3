import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import nbnn
from nbnn import layers as L
from nbnn.data import pictures
from nbnn.training.run import autosave
from tests.support import ROOT

SHADES = np.arange(24, dtype=np.uint8).reshape(4, 6) * 10
PIXELS = np.stack([SHADES, 255 - SHADES, SHADES // 2], -1)
GREY = np.stack([SHADES] * 3, -1)
FIT = {"loss": "cross_entropy", "epochs": 3, "batch_size": 8, "validation_split": 0.2, "seed": 0}


@pytest.fixture
def pets(tmp_path):
    random = np.random.default_rng(0)
    for place, name in enumerate(["dog", "cat", "émeu"]):
        (tmp_path / name).mkdir()
        for number in range(10):
            pixels = random.integers(0, 100, (9 + number, 12, 3), np.uint8)
            pixels[..., place] += 150
            Image.fromarray(pixels).save(tmp_path / name / f"{number}.{'PNG' if number % 2 else 'jpg'}")
    return tmp_path


def opened(path, **settings):
    return nbnn.image_dataset_from_directory(path, **{"image_size": (4, 6)} | settings)


def build():
    layers = [nbnn.Input((4, 6, 3)), L.Rescaling(1 / 255), L.Flatten(), L.Dense(3)]
    return nbnn.Sequential(layers, seed=0, device="cpu")


def turned(path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(PIXELS)).save(path, exif=exif)


def half_clear(path):
    Image.fromarray(np.dstack([PIXELS, np.where(SHADES < 120, 0, 255).astype(np.uint8)])).save(path)


def with_clear_palette(path):
    image = Image.fromarray(SHADES // 10).convert("P")
    image.putpalette(PIXELS.ravel().tolist())
    image.save(path, transparency=bytes([0] * 12))


ON_WHITE = np.where(SHADES[..., None] < 120, 255, PIXELS)
WAYS = {
    "turned.png": (turned, PIXELS),
    "turned.tiff": (turned, PIXELS),
    "palette.gif": (Image.fromarray(PIXELS).save, PIXELS),
    "alpha.png": (half_clear, ON_WHITE),
    "clear palette.png": (with_clear_palette, ON_WHITE),
    "grey.png": (Image.fromarray(SHADES).save, GREY),
    "16 bits.png": (Image.fromarray(SHADES.astype(np.uint16) * 257).save, GREY),
    "16 bits.tif": (Image.fromarray((SHADES.astype(np.uint16) * 257).astype(">u2")).save, GREY),
    "1 bit.bmp": (Image.fromarray(SHADES > 100).save, (GREY > 100) * 255),
    "cmyk.tif": (Image.fromarray(PIXELS).convert("CMYK").save, PIXELS),
    "png by another name.jpg": (lambda path: Image.fromarray(PIXELS).save(path, "PNG"), PIXELS),
}


@pytest.mark.parametrize("name", WAYS)
def test_a_picture_reads_as_a_viewer_shows_it(name, tmp_path):
    save, expected = WAYS[name]
    save(tmp_path / name)

    assert_array_equal(opened(tmp_path).images[0], expected)


def test_a_large_turned_photo_is_resized_as_by_pillow(tmp_path):
    upright, exif = Image.fromarray(PIXELS).resize((600, 400), Image.Resampling.BICUBIC), Image.Exif()
    exif[0x0112] = 6
    upright.rotate(90, expand=True).save(tmp_path / "photo.JPEG", exif=exif, quality=95)

    found = opened(tmp_path, image_size=(20, 30), color_mode="grayscale", data_format="channels_first").images[:]

    assert_allclose(
        found, np.asarray(upright.convert("L").resize((30, 20), Image.Resampling.BILINEAR))[None, None], atol=3
    )


def test_strays_are_passed_over_and_deeper_folders_count(pets):
    for folder in (".ipynb_checkpoints", "cat/.ipynb_checkpoints", "__MACOSX/cat", "cat/more"):
        (pets / folder).mkdir(parents=True)
        Image.fromarray(PIXELS).save(pets / folder / "a.png")
    (pets / "empty").mkdir()
    (pets / "dog" / "loop").symlink_to(pets)
    for name in ("cat/._0.jpg", "cat/Thumbs.db", "dog/notes.txt", "labels.csv"):
        (pets / name).write_text("x")

    folder = opened(pets)

    assert folder.class_names == ["cat", "dog", "émeu"]
    assert np.bincount(folder.labels).tolist() == [11, 10, 10]


def test_it_trains_as_its_arrays_do_and_names_the_classes(pets):
    folder, model, twin = opened(pets), build(), build()

    run = model.fit(folder, optimizer=nbnn.optimizers.Adam(0.05), **FIT)
    twin.fit(np.asarray(folder.images), folder.labels, optimizer=nbnn.optimizers.Adam(0.05), **FIT)

    assert_array_equal(model.predict(folder), twin.predict(folder.images[:]))
    assert model.predict_classes(folder).tolist() == [path.parent.name for path in folder.file_paths]
    assert (run.split.kind, run.report().class_names) == ("stratified", ["cat", "dog", "émeu"])


def test_a_folder_with_fewer_classes_is_matched_by_name(pets, tmp_path_factory):
    model, other = build(), tmp_path_factory.mktemp("other")
    (other / "émeu").symlink_to(pets / "émeu")

    run = model.fit(opened(pets), loss="cross_entropy", validation_data=opened(other))

    expected = model.evaluate(opened(pets)[20:])["loss"]
    assert run.history["val_loss"][-1] == pytest.approx(expected)


def test_rewind_fork_and_resume_are_exact_without_kept_pictures(pets, tmp_path_factory, monkeypatch):
    monkeypatch.setattr(pictures, "_MOST_KEPT_BYTES", 0)
    monkeypatch.setattr(nbnn.settings, "runs_folder", tmp_path_factory.mktemp("runs"))
    monkeypatch.setattr(autosave, "SECONDS_BETWEEN_SAVES", 0)
    run = build().fit(opened(pets), **FIT).wait()
    expected = run.model.predict(opened(pets))
    stopped = build().fit(opened(pets), callbacks=lambda run: run.step == 6 and run.stop(), **FIT).wait()
    stopped.join()

    for each in (
        run.fork(4).wait(),
        run.rewind(2).wait(),
        nbnn.resume(stopped.saved_to, opened(pets), callbacks=[]).wait(),
    ):
        assert_array_equal(each.model.predict(opened(pets)), expected)
        assert each.model.classes == ["cat", "dog", "émeu"]


def test_a_sweep_and_activations_take_it_too(pets):
    folder = opened(pets)

    sweep = nbnn.sweep(build, {"learning_rate": [0.01]}, folder, loss="cross_entropy", validation_data=folder[::3])

    assert sweep.wait().best_model.classes == ["cat", "dog", "émeu"]
    assert_array_equal(build().activations(folder[:2])["input1"], folder.images[:2])
    assert build().predict(folder[:0]).shape == (0, 3)


def test_bad_files_are_named(pets):
    whole = (pets / "cat" / "1.PNG").read_bytes()
    (pets / "cat" / "1.PNG").write_bytes(whole[: len(whole) // 2])
    folder = opened(pets)
    with pytest.raises(nbnn.DataError, match=r"1\.PNG cannot be read: image file is truncated"):
        build().predict(folder)

    (pets / "dog" / "page.jpg").write_text("<html>")
    (pets / "dog" / "0.jpg").write_bytes(b"")
    Image.fromarray(PIXELS).save(pets / "dog" / "1.PNG")
    with pytest.raises(nbnn.DataError, match=r"2 of 31 pictures.*\n.*0\.jpg.*\n.*page\.jpg is no picture"):
        opened(pets)
    with pytest.raises(nbnn.DataError, match="has changed"):
        folder[11].images[:]


def test_the_arguments_of_keras_that_belong_to_fit_say_so(pets):
    with pytest.raises(TypeError, match=r"model\.fit\(folder, batch_size"):
        opened(pets, validation_split=0.2)


def test_a_script_that_ends_during_a_run_still_decodes(pets):
    script = f"""
import nbnn
nbnn.data.pictures._MOST_KEPT_BYTES = 0
model = nbnn.Sequential([nbnn.Input((4, 6, 3)), nbnn.layers.Flatten(), nbnn.layers.Dense(3)], device="reference")
folder = nbnn.image_dataset_from_directory({str(pets)!r}, image_size=(4, 6))
model.fit(folder, loss="cross_entropy", epochs=20, callbacks=lambda run: run.step == 20 and open("done", "w").close())
"""
    subprocess.run([sys.executable, "-c", f"import sys; sys.path[:0] = [{str(ROOT)!r}]{script}"], cwd=pets, check=True)

    assert (pets / "done").exists()
