def test_both_ways_of_streaming_match_a_linear_model_in_memory(execute, monkeypatch):
    monkeypatch.setenv("NBNN_EXAMPLE_SIZE", "small")

    outputs = execute("10_large_data.ipynb", "print(*results)")

    mapped, streamed, baseline = map(float, outputs["last"][0].text.split())
    assert min(mapped, streamed) >= baseline - 0.01
