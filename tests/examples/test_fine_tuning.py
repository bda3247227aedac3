import pytest

from tests.api.resnets import pretrained
from tests.examples.test_first_notebooks import need_fashion_mnist
from tests.formats.torch.hub import need_the_hub


def test_the_tuned_resnet_beats_logistic_regression(execute, monkeypatch):
    pytest.importorskip("timm", reason="It is a wider run: see CONTRIBUTING.md.")
    need_fashion_mnist()
    pretrained(18)
    monkeypatch.setenv("NBNN_EXAMPLE_SIZE", "small")

    outputs = execute("08_fine_tuning.ipynb", "print(baseline, frozen['accuracy'], result['accuracy'], in_pytorch)")

    baseline, frozen, tuned, in_pytorch = map(float, outputs["last"][0].text.split())
    assert frozen > baseline > 0.75
    assert tuned > baseline + 0.02
    assert in_pytorch == pytest.approx(tuned, abs=0.002)


def test_the_tuned_minilm_beats_logistic_regression(execute, monkeypatch):
    need_the_hub()
    monkeypatch.setenv("NBNN_EXAMPLE_SIZE", "small")

    outputs = execute("14_text_fine_tuning.ipynb", "print(baseline, result['accuracy'], in_pytorch)")

    baseline, tuned, in_pytorch = map(float, outputs["last"][0].text.split())
    assert tuned > baseline > 0.5
    assert in_pytorch == pytest.approx(tuned, abs=0.004)
