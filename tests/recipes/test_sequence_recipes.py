"""Small versions of well-known recipes for text and series. Each must beat a baseline that owes nothing to nbnn."""

import numpy as np
from nbnn.optimizers import Adam
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, roc_auc_score
from sklearn.pipeline import make_pipeline

import nbnn
from nbnn import layers as L


def test_sequence_to_sequence_with_teacher_forcing():
    random, start, end = np.random.default_rng(0), 6, 7
    words = [list(random.integers(1, 6, size=random.integers(1, 5))) for _ in range(1100)]

    def padded(rows):
        return np.array([row + [0] * (5 - len(row)) for row in rows])

    sources, wanted = padded(words), padded([[*word[::-1], end] for word in words])
    so_far = padded([[start, *word[::-1]] for word in words])

    source, target = (
        nbnn.Input((None,), dtype="int32", name="source"),
        nbnn.Input((None,), dtype="int32", name="target"),
    )
    _, *state = L.LSTM(32, return_state=True)(L.Embedding(8, 16, mask_zero=True)(source))
    embed, decode = L.Embedding(8, 16, mask_zero=True), L.LSTM(32, return_sequences=True, return_state=True)
    choose = L.Dense(8, "softmax")
    model = nbnn.Model([source, target], choose(decode(embed(target), initial_state=state)[0]), seed=0)
    model.compile(Adam(0.02, global_clipnorm=1.0), loss="sparse_categorical_crossentropy", metrics=["accuracy"])
    model.fit({"source": sources[:1024], "target": so_far[:1024]}, wanted[:1024], epochs=12)

    before = [nbnn.Input((32,)), nbnn.Input((32,))]
    hidden, *after = decode(embed(target), initial_state=before)
    decoder = nbnn.Model([target, *before], [choose(hidden), *after])
    states, letters = nbnn.Model(source, state).predict(sources[1024:]), [np.full((76, 1), start)]
    for _ in range(5):
        scores, *states = decoder.predict([letters[-1], *states], verbose=0)
        letters.append(scores.argmax(-1))
    right = (np.hstack(letters[1:]) == wanted[1024:]) | (wanted[1024:] == 0)
    assert right.all(1).mean() > 0.9  # A copy of the source gets 4 in 10.


def test_masked_language_model():
    random, mask = np.random.default_rng(0), 13
    sentences = (random.integers(12, size=(1100, 1)) + np.arange(8)) % 12 + 1
    sentences *= np.arange(8) < random.integers(5, 9, size=(1100, 1))
    hidden = (random.random(sentences.shape) < 0.2) & (sentences > 0)
    masked = np.where(hidden, mask, sentences)

    ids = nbnn.Input((8,), dtype="int32")
    x = L.Embedding(14, 32, mask_zero=True)(ids)
    x = x + L.PositionEmbedding(8)(x)
    x = L.LayerNormalization(epsilon=1e-6)(x + L.Dropout(0.1)(L.MultiHeadAttention(2, 16)(x, x, x)))
    x = L.LayerNormalization(epsilon=1e-6)(x + nbnn.Sequential([L.Dense(64, "relu"), L.Dense(32)])(x))
    model = nbnn.Model(ids, L.Dense(14, "softmax")(x), seed=0)
    model.compile(optimizer=Adam(0.01), loss="sparse_categorical_crossentropy")
    held_out = (masked[1024:], sentences[1024:], hidden[1024:])
    run = model.fit(masked[:1024], sentences[:1024], sample_weight=hidden[:1024], validation_data=held_out, epochs=15)

    guesses = model.predict(masked[1024:]).argmax(-1)
    accuracy = accuracy_score(sentences[1024:][hidden[1024:]], guesses[hidden[1024:]])
    assert np.isclose(run.history["val_accuracy"][-1], accuracy)
    assert accuracy > 0.8  # A guess gets 1 in 12.


def test_text_classification_from_raw_strings(tmp_path):
    random = np.random.default_rng(0)
    moods = random.choice(["glad", "sad"], 600)
    phrases = {"glad": ["good, not dull", "Not bad: fine"], "sad": ["dull, not good", "Not fine: bad"]}

    def filler():
        return " ".join(random.choice(["the", "film", "plot", "was", "<br />", "quite"], random.integers(4)))

    reviews = [f"{filler()} {random.choice(phrases[mood])}! {filler()}" for mood in moods]

    text = nbnn.Input((1,), dtype="string")
    words = L.TextVectorization(max_tokens=50, output_mode="int", output_sequence_length=12)
    words.adapt(reviews[:500])
    x = L.Conv1D(16, 3, padding="valid", activation="relu")(L.Dropout(0.2)(L.Embedding(50, 16)(words(text))))
    model = nbnn.Model(text, L.Dense(1, "sigmoid", name="predictions")(L.GlobalMaxPooling1D()(x)), seed=0)
    model.compile(loss="binary_crossentropy", optimizer=Adam(0.01), metrics=["accuracy"])
    model.fit(reviews[:500], moods[:500], epochs=6)
    model.save(tmp_path / "reader.nbnn")

    bag_of_words = make_pipeline(CountVectorizer(), LogisticRegression()).fit(reviews[:500], moods[:500])
    accuracy = accuracy_score(moods[500:], nbnn.load(tmp_path / "reader.nbnn").predict_classes(reviews[500:]))
    assert accuracy > bag_of_words.score(reviews[500:], moods[500:]) + 0.3
    _, evaluated = model.evaluate(reviews[500:], moods[500:])
    assert np.isclose(evaluated, accuracy)


def test_anomalies_in_a_series_by_an_autoencoder():
    random = np.random.default_rng(0)
    series = np.sin(np.arange(1200) / 4) + random.normal(0, 0.05, 1200)
    series[1000:1030] = random.permutation(series[1000:1030])
    windows = np.lib.stride_tricks.sliding_window_view(series, 16)[..., None]

    model = nbnn.Sequential(
        [
            nbnn.Input((16, 1)),
            L.Conv1D(8, 5, strides=2, padding="same", activation="relu"),
            L.Dropout(0.1),
            L.Conv1D(4, 5, strides=2, padding="same", activation="relu"),
            L.Conv1DTranspose(8, 5, strides=2, padding="same", activation="relu"),
            L.Conv1DTranspose(1, 5, strides=2, padding="same"),
        ],
        seed=0,
    )
    model.compile(optimizer=Adam(learning_rate=0.01), loss="mse")
    early = nbnn.callbacks.EarlyStopping(monitor="val_loss", patience=5, mode="min")
    model.fit(windows[:800], windows[:800], epochs=10, validation_split=0.1, callbacks=[early])

    later, starts = windows[850:], np.arange(850, len(windows))
    odd = (starts > 988) & (starts < 1026)
    errors = abs(model.predict(later) - later).mean((1, 2))
    assert roc_auc_score(odd, errors) > max(roc_auc_score(odd, abs(later).max((1, 2))), 0.97)
