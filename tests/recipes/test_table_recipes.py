"""Small versions of well-known recipes for tables. Each must beat a baseline that owes nothing to nbnn."""

import numpy as np
import pandas as pd
from nbnn.optimizers import Adam
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, recall_score
from sklearn.preprocessing import OneHotEncoder

import nbnn
from nbnn import layers as L
from nbnn import ops


def test_collaborative_filtering():
    random = np.random.default_rng(0)
    tastes = 1 / (1 + np.exp(-random.normal(size=(40, 2)) @ random.normal(size=(2, 30))))
    pairs = random.permutation(np.argwhere(tastes))
    ratings = tastes[pairs[:, 0], pairs[:, 1]]

    def vectors(count):
        return L.Embedding(
            count, 4, embeddings_initializer="he_normal", embeddings_regularizer=nbnn.regularizers.L2(1e-6)
        )

    pair = nbnn.Input((2,), dtype="int32")
    user, film = pair[:, 0], pair[:, 1]
    match = ops.sum(vectors(40)(user) * vectors(30)(film), axis=1, keepdims=True)
    model = nbnn.Model(pair, ops.sigmoid(match + L.Embedding(40, 1)(user) + L.Embedding(30, 1)(film)), seed=0)
    model.compile(loss=nbnn.losses.BinaryCrossentropy(), optimizer=Adam(0.03))
    model.fit(
        x=pairs[:1000], y=ratings[:1000], batch_size=64, epochs=30, validation_data=(pairs[1000:], ratings[1000:])
    )

    error = np.mean((model.predict(pairs[1000:]).flatten() - ratings[1000:]) ** 2)
    assert error < np.mean((tastes.mean(0)[pairs[1000:, 1]] - ratings[1000:]) ** 2) / 5


def test_fraud_among_few_rows():
    x, y = make_classification(6000, 10, n_informative=5, weights=[0.98], flip_y=0, random_state=0)
    x, y = 100 * x + 500, y.astype("uint8")[:, None]
    counts = np.bincount(y[:4000, 0])

    standardize = L.Normalization()
    standardize.adapt(x[:4000])
    hidden = [L.Dense(64, "relu"), L.Dropout(0.3), L.Dense(32, "relu")]
    model = nbnn.Sequential([nbnn.Input((10,)), standardize, *hidden, L.Dense(1, "sigmoid")], seed=0)
    model.compile(Adam(1e-2), "binary_crossentropy", metrics=["precision", "recall", "average_precision"])
    best = nbnn.callbacks.EarlyStopping("val_average_precision", patience=10, restore_best_weights=True)
    weights = {0: 1 / counts[0], 1: 1 / counts[1]}
    held_out = (x[4000:], y[4000:])
    run = model.fit(
        x[:4000], y[:4000], batch_size=256, epochs=20, class_weight=weights, validation_data=held_out, callbacks=[best]
    )

    scores = model.predict(x[4000:])
    linear = LogisticRegression(class_weight="balanced").fit(x[:4000] / 100, y[:4000, 0])
    precision = average_precision_score(y[4000:], scores)
    assert np.isclose(run.history["val_average_precision"].max(), precision)
    assert precision > average_precision_score(y[4000:], linear.decision_function(x[4000:] / 100)) + 0.1
    assert recall_score(y[4000:], scores > 0.5) > 0.7


def _census():
    random = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "age": random.uniform(20, 70, 1200),
            "job": random.choice(["clerk", "farmer", "nurse", "pilot"], 1200),
            "town": random.choice(["north", "south", "west"], 1200),
        }
    )
    rich = (table.job.isin(["clerk", "pilot"]) == (table.town == "north")) & (table.age > 30)
    features = np.hstack(
        [OneHotEncoder(sparse_output=False).fit_transform(table[["job", "town"]]), table[["age"]] / 50]
    )
    linear = LogisticRegression().fit(features[:1000], rich[:1000]).score(features[1000:], rich[1000:])
    return table, rich.map({True: ">50K", False: "<=50K"}), linear


def test_wide_and_deep():
    table, income, linear = _census()
    inputs = {name: nbnn.Input((1,), name=name, dtype="float32" if name == "age" else "string") for name in table}
    age = L.Normalization()(inputs["age"])
    wide, deep = [age], [age]
    for name in ["job", "town"]:
        vocabulary = sorted(set(table[name]))
        wide.append(L.StringLookup(vocabulary=vocabulary, num_oov_indices=0, output_mode="one_hot")(inputs[name]))
        ids = L.StringLookup(vocabulary=vocabulary, num_oov_indices=0)(inputs[name])
        deep.append(L.Flatten()(L.Embedding(len(vocabulary), 3)(ids)))
    hidden = L.ReLU()(L.BatchNormalization()(L.Dense(32)(L.concatenate(deep))))
    model = nbnn.Model(inputs, L.Dense(2, "softmax")(L.concatenate([*wide, hidden])), seed=0)
    model.compile(optimizer=Adam(0.01), loss="sparse_categorical_crossentropy", metrics=["sparse_categorical_accuracy"])
    model.fit(table[:1000], income[:1000], epochs=10)

    assert np.mean(model.predict_classes(table[1000:]) == income[1000:]) > max(linear + 0.1, 0.93)


def test_consistency_training_on_a_table():
    """R-Drop: two passes with different dropout must agree."""
    table, income, linear = _census()

    def agreeing_step(step, x, y):
        first, second = ops.log_softmax(step.model(x)), ops.log_softmax(step.model(x))
        disagreement = ops.sum((ops.exp(first) - ops.exp(second)) * (first - second), axis=-1)
        step.minimize(ops.sparse_categorical_crossentropy(y, first, from_logits=True) + 0.1 * disagreement)
        return {"accuracy": ops.equal(ops.argmax(first), y)}

    encoder = L.TableEncoder(table)
    encoder.adapt(table[:1000])
    model = nbnn.Sequential([encoder, L.Dense(64, "relu"), L.Dropout(0.1), L.Dense(2)], seed=0)
    model.classes = ["<=50K", ">50K"]
    (x,) = model.encode(table).values()
    held_out = (x[1000:], income[1000:])
    run = model.fit(
        x[:1000], income[:1000], train_step=agreeing_step, optimizer=Adam(0.01), epochs=10, validation_data=held_out
    )

    accuracy = np.mean(model.predict_classes(table[1000:]) == income[1000:])
    assert np.isclose(run.history["val_accuracy"][-1], accuracy)
    assert accuracy > max(linear + 0.1, 0.93)
