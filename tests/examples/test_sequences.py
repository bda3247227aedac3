import json


def test_the_transformer_and_the_matcher_beat_their_baselines(execute, monkeypatch):
    monkeypatch.setenv("NBNN_EXAMPLE_SIZE", "small")

    outputs = execute("06_sequences.ipynb", "import json; print(json.dumps(result))")

    result = json.loads(outputs["last"][0].text)
    assert result["transformer loss"] < result["counting loss"] - 0.2
    assert result["towers found"] > max(result["n-grams found"], 0.85)
    assert " the " in outputs["sample"][-1].text
