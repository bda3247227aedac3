def test_the_unet_finds_the_digits_better_than_a_forest(execute, monkeypatch):
    monkeypatch.setenv("NBNN_EXAMPLE_SIZE", "small")

    outputs = execute("07_unet.ipynb", "print(overlap['U-Net'], overlap['forest'])")

    unet, forest = map(float, outputs["last"][0].text.split())
    assert unet > max(forest, 0.65)
    assert "image/png" in outputs["show"][-1].data
