def test_the_tables_are_learned_as_well_as_by_linear_models(execute):
    outputs = execute("05_tables.ipynb", "print(*results.to_numpy().ravel())")

    accuracy, logistic, rmse, ridge = map(float, outputs["last"][0].text.split())
    assert accuracy >= logistic - 0.02
    assert rmse <= ridge * 1.02
