def test_the_exported_model_agrees_with_nbnn_and_matches_logistic_regression(execute):
    outputs = execute("11_leaving.ipynb", "print(difference, *accuracy.values())")

    difference, exported, baseline = map(float, outputs["last"][0].text.split())
    assert difference < 1e-5
    # Seeds differ by a wine or two in 54.
    assert exported >= baseline - 2 / 54
    assert "['batch', 13] -> ['batch', 3]" in outputs["runtime"][0].text
