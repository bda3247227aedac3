"""Times a training step of models with own layers and losses through `fit`, beside PyTorch with fused Adam."""

import numpy as np
import torch
from report import compared, header
from timing import alternating, seconds_each
from torch import nn
from torch.nn import functional as F
from twin import on_best_threads

import nbnn
from nbnn import layers as L
from nbnn import ops

ROWS = 4096


class Sampling(nbnn.Layer):
    def build(self, mean, log_var):
        self.add_loss(0.5 * (mean**2 + ops.exp(log_var) - 1 - log_var).sum(-1))
        return mean + ops.exp(0.5 * log_var) * self.random_normal(mean.shape)


def surprise(y_true, logits):
    return ops.binary_crossentropy(y_true, logits, from_logits=True).sum(-1)


def vae(pixels, width, latent):
    x = nbnn.Input((pixels,))
    hidden = L.Dense(width, "relu")(x)
    code = Sampling()([L.Dense(latent)(hidden), L.Dense(latent)(hidden)])
    return nbnn.Model(x, L.Dense(pixels)(L.Dense(width, "relu")(code)), seed=0, device="cpu")


class TorchVae(nn.Module):
    def __init__(self, pixels, width, latent):
        super().__init__()
        self.hidden, self.mean, self.log_var = nn.Linear(pixels, width), *(nn.Linear(width, latent) for _ in range(2))
        self.decoder = nn.Sequential(nn.Linear(latent, width), nn.ReLU(inplace=True), nn.Linear(width, pixels))

    def forward(self, x):
        hidden = self.hidden(x).relu_()
        mean, log_var = self.mean(hidden), self.log_var(hidden)
        logits = self.decoder(mean + (0.5 * log_var).exp() * torch.randn_like(mean))
        divergence = 0.5 * (mean**2 + log_var.exp() - 1 - log_var).sum()
        return (F.binary_cross_entropy_with_logits(logits, x, reduction="sum") + divergence) / len(x)


class Sine(nbnn.Layer):
    def build(self, x):
        return ops.sin(x * self.param("frequency", x.shape[-1], "ones"))


def sine_network(features, width):
    hidden = [layer for _ in range(3) for layer in (L.Dense(width), Sine())]
    return nbnn.Sequential([nbnn.Input((features,)), *hidden, L.Dense(features)], seed=0, device="cpu")


class TorchSineNetwork(nn.Module):
    def __init__(self, features, width):
        super().__init__()
        self.hidden = nn.ModuleList(nn.Linear(size, width) for size in (features, width, width))
        self.frequencies, self.head = nn.ParameterList(torch.ones(width) for _ in range(3)), nn.Linear(width, features)

    def forward(self, x):
        y = x
        for linear, frequency in zip(self.hidden, self.frequencies, strict=True):
            y = torch.sin(linear(y) * frequency)
        return F.mse_loss(self.head(y), x)


MODELS = {
    "VAE, 64 pixels": (vae, TorchVae, (64, 128, 2), surprise, 64),
    "VAE, 784 pixels": (vae, TorchVae, (784, 400, 20), surprise, 128),
    "sine activations": (sine_network, TorchSineNetwork, (8, 256), "mse", 256),
}


def compare(ours, theirs, sizes, loss, batch):
    model, twin = ours(*sizes), theirs(*sizes)
    x = np.random.default_rng(0).random((ROWS, sizes[0]), np.float32)
    data, optimizer = torch.from_numpy(x), torch.optim.Adam(twin.parameters(), fused=True)

    def fit(epochs):
        model.fit(x, x, loss=loss, batch_size=batch, epochs=epochs).wait()

    def fit_twin(epochs):
        for _ in range(epochs):
            for rows in torch.randperm(ROWS).split(batch):
                optimizer.zero_grad()
                twin(data[rows]).backward()
                optimizer.step()

    fit(1)
    pytorch = on_best_threads(lambda: seconds_each(fit_twin))
    return [each * batch / ROWS for each in alternating(lambda: seconds_each(fit, 1), pytorch)]


if __name__ == "__main__":
    header("model", "nbnn, ms", "PyTorch, ms", "ratio")
    for name, workload in MODELS.items():
        compared(name, *compare(*workload))
