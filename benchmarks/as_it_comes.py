"""Times raw tables, sparse matrices, texts, folders of pictures, estimators, pickles and explanations beside a peer."""

import pickle
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from meters import seconds_of
from PIL import Image
from report import compared, header
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_digits
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.impute import SimpleImputer
from sklearn.model_selection import cross_val_score
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from timing import alternating
from torch import nn

import nbnn
from nbnn import layers as L

RANDOM = np.random.default_rng(0)


def mlp(first, classes=2):
    return nbnn.Sequential([first, L.Dense(64, "relu"), L.Dense(classes)], seed=0, device="cpu")


def peer_mlp(epochs, batch):
    return MLPClassifier((64,), alpha=0, batch_size=batch, max_iter=epochs, n_iter_no_change=epochs, random_state=0)


def raw_table(rows=20_000):
    x = pd.DataFrame(RANDOM.normal(size=(rows, 10))).add_prefix("number")
    y = (x["number0"] > 0).to_numpy(int)
    texts = {f"text{n}": RANDOM.choice([f"kind {k}" for k in range(count)], rows) for n, count in enumerate([4, 9, 30])}
    return x.assign(**texts).mask(RANDOM.random((rows, 13)) < 0.05), y


def on_table(x, y):
    model = mlp(L.TableEncoder(x))
    return model.fit(x, y, loss="cross_entropy", epochs=3, batch_size=128).wait().model


def peer_on_table(x, y):
    numbers = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler())
    texts = (OneHotEncoder(handle_unknown="ignore", sparse_output=False), x.select_dtypes(exclude="number").columns)
    return make_pipeline(make_column_transformer(texts, remainder=numbers), peer_mlp(3, 128)).fit(x, y)


def table():
    x, y = raw_table()
    return partial(on_table, x, y), partial(peer_on_table, x, y)


def record():
    x, y = raw_table(2000)
    model, peer, row = on_table(x, y), peer_on_table(x, y), x.iloc[0].to_dict()
    frame = x.iloc[[0]]
    return lambda: [model.predict_proba(row) for _ in range(20)], lambda: [peer.predict_proba(frame) for _ in range(20)]


def sparse_epoch():
    x, y = sparse.random_array((4000, 20_000), density=0.003, format="csr", dtype="f4", rng=0), np.arange(4000) % 2
    return (
        lambda: mlp(nbnn.Input((20_000,))).fit(x, y, loss="cross_entropy", batch_size=64).wait(),
        lambda: peer_mlp(1, 64).fit(x, y),
    )


def texts():
    reviews = [" ".join(f"Word{n}," for n in RANDOM.zipf(1.3, 100) % 30_000) for _ in range(3000)]

    def ours():
        (words := L.TextVectorization(10_000)).adapt(reviews)
        return nbnn.Sequential([words]).encode(reviews)

    return ours, lambda: CountVectorizer(max_features=10_000).fit_transform(reviews)


def convnets():
    layers = [L.Rescaling(1 / 255), L.Conv2D(16, 3, 2, activation="relu"), L.Conv2D(32, 3, 2, activation="relu")]
    ours = [nbnn.Input((64, 64, 3)), *layers, L.GlobalAveragePooling2D(), L.Dense(2)]
    body = nn.Sequential(nn.Conv2d(3, 16, 3, 2), nn.ReLU(), nn.Conv2d(16, 32, 3, 2), nn.ReLU())
    return nbnn.Sequential(ours, seed=0, device="cpu"), body, nn.Linear(32, 2)


class Files(torch.utils.data.Dataset):
    """Does what torchvision's ImageFolder and Resize do."""

    def __init__(self, root):
        self.paths = sorted(root.glob("*/*.jpg"))

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, row):
        with Image.open(self.paths[row]) as image:
            pixels = np.array(image.convert("RGB").resize((64, 64), Image.Resampling.BILINEAR))
        return torch.from_numpy(pixels), int(self.paths[row].parent.name)


def folder(epochs, root):
    for number in range(256):
        (root / str(number % 2)).mkdir(exist_ok=True)
        pixels = Image.fromarray(RANDOM.integers(256, size=(60, 80, 3), dtype=np.uint8))
        pixels.resize((640, 480), Image.Resampling.BICUBIC).save(root / str(number % 2) / f"{number}.jpg")
    model, body, head = convnets()

    def ours():
        pictures = nbnn.image_dataset_from_directory(root, image_size=(64, 64))
        model.fit(pictures, loss="cross_entropy", epochs=epochs).wait()

    def peer():
        optimizer = torch.optim.Adam([*body.parameters(), *head.parameters()], fused=True)
        loader = torch.utils.data.DataLoader(Files(root), 32, shuffle=True, num_workers=2, persistent_workers=True)
        for x, y in (batch for _ in range(epochs) for batch in loader):
            optimizer.zero_grad()
            nn.functional.cross_entropy(head(body(x.permute(0, 3, 1, 2) / 255).mean((2, 3))), y).backward()
            optimizer.step()

    return ours, peer


def folds():
    x, y = load_digits(return_X_y=True)
    ours = nbnn.sklearn.Classifier(lambda: mlp(nbnn.Input((64,)), 10), epochs=20, batch_size=32)
    return (partial(cross_val_score, each, x / 16, y, cv=3) for each in (ours, peer_mlp(20, 32)))


def pickles():
    ours = nbnn.Sequential([nbnn.Input((1024,)), *(L.Dense(1024) for _ in range(4))])
    peer = nn.Sequential(*(nn.Linear(1024, 1024) for _ in range(4)))
    return (partial(lambda model: pickle.loads(pickle.dumps(model)), each) for each in (ours, peer))


def activation_maps():
    (model, body, head), images = convnets(), RANDOM.integers(256, size=(32, 64, 64, 3), dtype=np.uint8)

    def peer():
        with torch.no_grad():
            features = body(torch.from_numpy(images).permute(0, 3, 1, 2) / 255)
        (slopes,) = torch.autograd.grad(head(features.requires_grad_().mean((2, 3))).amax(1).sum(), features)
        maps = (slopes.mean((2, 3), True) * features.detach()).sum(1, True).relu()
        maps = nn.functional.interpolate(maps, (64, 64), mode="bilinear")
        return maps / maps.amax((2, 3), True)

    return partial(model.class_activation_map, images), peer


def shares():
    x, model = RANDOM.normal(size=(128, 20)).astype("f4"), mlp(nbnn.Input((20,)))
    model.classes, net, rows = (
        ["a", "b"],
        nn.Sequential(nn.Linear(20, 64), nn.ReLU(), nn.Linear(64, 2)),
        torch.tensor(x),
    )

    @torch.no_grad()
    def peer():
        ranks = torch.rand(256, 20).argsort(1)
        is_own = ranks[:, None] < torch.arange(21)[:, None]
        walks = (net(torch.where(is_own, row, rows.repeat(2, 1)[:, None])).softmax(-1)[..., 0] for row in rows[:10])
        return [each.diff().gather(1, ranks).mean(0) for each in walks]

    return partial(model.column_shares, x[:10], x), peer


def jobs(root):
    return {
        "raw table, 3 epochs of 20,000 rows (scikit-learn)": table,
        "20 single records (scikit-learn)": record,
        "sparse 4,000 x 20,000, 1 epoch (scikit-learn)": sparse_epoch,
        "adapting to and numbering 3,000 texts (scikit-learn)": texts,
        "folder of 256 JPEGs, 1 epoch (PyTorch)": partial(folder, 1, root),
        "folder of 256 JPEGs, 3 epochs (PyTorch)": partial(folder, 3, root),
        "cross_val_score on digits (MLPClassifier)": folds,
        "pickle and back, 17 MB (PyTorch)": pickles,
        "32 class activation maps (PyTorch)": activation_maps,
        "shares of 20 columns for 10 rows (PyTorch)": shares,
    }


if __name__ == "__main__":
    warnings.simplefilter("ignore", ConvergenceWarning)
    header("job (peer)", "nbnn, ms", "peer, ms", "ratio")
    with tempfile.TemporaryDirectory() as place:
        for name, make in jobs(Path(place)).items():
            if all(word in name for word in sys.argv[1:]):
                contenders = list(make())
                for each in contenders:
                    each()  # Compiling is not timed.
                ours, peer = alternating(*(partial(seconds_of, each) for each in contenders))
                compared(name, ours, peer)
