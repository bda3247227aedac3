from tests.api.resnets import pretrained
from tests.examples.test_first_notebooks import need_fashion_mnist


def test_the_tuned_resnet_beats_logistic_regression(execute, monkeypatch):
    need_fashion_mnist()
    pretrained(18)
    monkeypatch.setenv("NBNN_EXAMPLE_SIZE", "small")

    outputs = execute("08_fine_tuning.ipynb", "print(baseline, frozen['accuracy'], result['accuracy'])")

    baseline, frozen, tuned = map(float, outputs["last"][0].text.split())
    assert frozen > baseline > 0.75
    assert tuned > baseline + 0.02
