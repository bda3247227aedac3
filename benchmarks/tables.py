"""Times whole jobs on frames, from the frame to the test metrics, beside PyTorch with scikit-learn's preprocessing."""

from functools import partial

import numpy as np
import pandas as pd
import torch
from meters import seconds_of
from report import compared, header, ms
from sklearn import metrics
from sklearn.compose import make_column_transformer
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from timing import alternating
from torch import nn

import nbnn
from nbnn import layers as L

# Rows, number columns, category columns, hidden units, batch size, epochs, and whether it classifies.
JOBS = {
    "small classifier": (333, 5, 2, 16, 32, 100, True),
    "regression": (1600, 11, 0, 32, 32, 30, False),
    "large classifier": (50_000, 20, 6, 128, 256, 5, True),
}


def made_up(rows, numbers, categories, classifies):
    random = np.random.default_rng(0)
    x = pd.DataFrame(random.normal(50, 10, (rows, numbers))).add_prefix("number")
    y = x.iloc[:, :3].sum(axis=1) + random.normal(0, 5, rows)
    for place in range(categories):
        x[f"category{place}"] = random.choice(list("abcdefgh"), rows)
    return x, (y > 150).astype(int) if classifies else y


def with_nbnn(x, y, units, batch, epochs, classifies):
    layers = [L.TableEncoder(x), L.Dense(units, "relu"), L.Dense(1), *([] if classifies else [L.TargetScaling()])]
    model = nbnn.Sequential(layers, seed=0, device="cpu")
    loss, measured = ("binary_cross_entropy", ["f1", "auc"]) if classifies else ("mse", ["rmse", "r2"])
    model.fit(x, y, loss=loss, epochs=epochs, batch_size=batch)
    return model.evaluate(x, y, metrics=measured)


def with_torch(x, y, units, batch, epochs, classifies):
    texts = x.select_dtypes(exclude="number").columns
    encoder = make_column_transformer((OneHotEncoder(sparse_output=False), texts), remainder=StandardScaler())
    features = torch.tensor(encoder.fit_transform(x), dtype=torch.float32)
    mean, deviation = (0, 1) if classifies else (y.mean(), y.std())
    targets = torch.tensor(((y - mean) / deviation).to_numpy(), dtype=torch.float32)[:, None]
    model = nn.Sequential(nn.Linear(features.shape[1], units), nn.ReLU(inplace=True), nn.Linear(units, 1))
    loss = nn.BCEWithLogitsLoss() if classifies else nn.MSELoss()
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    for _ in range(epochs):
        for rows in torch.randperm(len(x)).split(batch):
            optimizer.zero_grad()
            loss(model(features[rows]), targets[rows]).backward()
            optimizer.step()
    with torch.no_grad():
        scores = model(features)[:, 0].numpy() * deviation + mean
    if classifies:
        return metrics.f1_score(y, scores > 0), metrics.roc_auc_score(y, scores)
    return metrics.root_mean_squared_error(y, scores), metrics.r2_score(y, scores)


if __name__ == "__main__":
    header("job", "nbnn, first, ms", "nbnn, ms", "PyTorch, ms", "ratio")
    for name, (rows, numbers, categories, *settings) in JOBS.items():
        arguments = (*made_up(rows, numbers, categories, settings[-1]), *settings)
        first = seconds_of(with_nbnn, *arguments)  # This one compiles.
        ours, theirs = alternating(*(partial(seconds_of, each, *arguments) for each in (with_nbnn, with_torch)))
        compared(f"{name} | {ms(first)}", ours, theirs)
