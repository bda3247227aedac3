def test_the_sweeps_best_model_matches_logistic_regression(execute, monkeypatch):
    monkeypatch.setenv("NBNN_EXAMPLE_SIZE", "small")

    outputs = execute("12_sweeps.ipynb", last="print(result['accuracy'], baseline)")

    accuracy, baseline = map(float, outputs["last"][0].text.split())
    assert accuracy >= baseline > 0.9
    still = outputs["sweep"][0].data
    assert "2 finished, 1 dropped" in still["text/plain"]
    assert "image/svg+xml" in still
