"""Times what the optimizers' options add to a convnet's step, and a GAN's step beside PyTorch's with fused Adam."""

import time

import numpy as np
import torch
from nbnn.optimizers import Adam
from report import compared, header, ms, row
from timing import alternating, seconds_each
from torch import nn
from twin import on_best_threads
from workloads import STANDARD

import nbnn
from nbnn import layers as L
from nbnn import ops

ENDLESS, NOISE, BATCH = 10**8, 64, 64
OPTIONS = {
    "plain": {},
    "clipnorm": {"clipnorm": 1.0},
    "global_clipnorm": {"global_clipnorm": 1.0},
    "accumulation": {"gradient_accumulation_steps": 4},
    "average": {"use_ema": True},
}


def step_timer(run, clock=time.perf_counter):
    """Gives a function that lets the run go on for a while, and times one of its steps."""
    while run.step < 3 and run.state in ("queued", "running"):
        time.sleep(0.01)
    run.pause()

    def seconds():
        first, start = run.step, clock()
        run.resume()
        time.sleep(0.6)
        run.pause()
        return (clock() - start) / (run.step - first)

    return seconds


def options_of(workload, clock=time.perf_counter):
    x, y = workload.data()
    usual = {"loss": "cross_entropy", "batch_size": workload.batch, "steps": ENDLESS}
    runs = (workload.model().fit(x, y, optimizer=Adam(**each), **usual) for each in OPTIONS.values())
    return alternating(*(step_timer(run, clock) for run in runs))


def gan_step(step, real):
    generator, critic = step["generator"], step["critic"]
    fake = generator(step.random_normal((BATCH, NOISE)))
    share = step.random_uniform((BATCH, 1, 1, 1))
    mixed = share * real + (1 - share) * fake
    slope = step.gradients(critic(mixed), mixed)
    penalty = (ops.norm(ops.reshape(slope, (BATCH, -1)), axis=1) - 1) ** 2
    step.minimize(10 * penalty + ops.mean(critic(fake)) - ops.mean(critic(real)), critic)
    step.minimize(-critic(fake), generator)


def torch_gan_steps(generator, critic, images):
    """It computes no gradient that it would throw away."""
    optimizers = [torch.optim.Adam(each.parameters(), 1e-4, (0.5, 0.9), fused=True) for each in (critic, generator)]

    def descend(optimizer, loss):
        optimizer.zero_grad()
        loss.backward(inputs=optimizer.param_groups[0]["params"])
        optimizer.step()

    def steps(count):
        for _ in range(count):
            real, fake = images[torch.randint(len(images), (BATCH,))], generator(torch.randn(BATCH, NOISE))
            mixed = torch.lerp(fake.detach(), real, torch.rand(BATCH, 1, 1, 1)).requires_grad_()
            (slope,) = torch.autograd.grad(critic(mixed).sum(), mixed, create_graph=True)
            penalty = ((slope.flatten(1).norm(dim=1) - 1) ** 2).mean()
            descend(optimizers[0], 10 * penalty + critic(fake.detach()).mean() - critic(real).mean())
            descend(optimizers[1], -critic(fake).mean())

    return steps


def dense_gan(side, width):
    pixels, leaky = side * side, nn.LeakyReLU(0.2)
    return (
        [L.Dense(width, "relu"), L.Dense(pixels, "tanh"), L.Reshape((side, side, 1))],
        [L.Flatten(), L.Dense(width, "leaky_relu"), L.Dense(1)],
        [nn.Linear(NOISE, width), nn.ReLU(), nn.Linear(width, pixels), nn.Tanh(), nn.Unflatten(1, (1, side, side))],
        [nn.Flatten(), nn.Linear(pixels, width), leaky, nn.Linear(width, 1)],
    )


def convolutional_gan(side, width):
    small, wide, leaky = side // 4, 2 * width, nn.LeakyReLU(0.2)
    features, halving = small * small * wide, {"kernel_size": 4, "strides": 2, "padding": 1}
    spreading = [L.Conv2DTranspose(n, activation=f, **halving) for n, f in ((width, "relu"), (1, "tanh"))]
    in_torch = [nn.ConvTranspose2d(wide, width, 4, 2, 1), nn.ReLU(), nn.ConvTranspose2d(width, 1, 4, 2, 1), nn.Tanh()]
    judging = [nn.Conv2d(1, width, 4, 2, 1), leaky, nn.Conv2d(width, wide, 4, 2, 1), leaky]
    return (
        [L.Dense(features, "relu"), L.Reshape((small, small, wide)), *spreading],
        [*(L.Conv2D(n, activation="leaky_relu", **halving) for n in (width, wide)), L.Flatten(), L.Dense(1)],
        [nn.Linear(NOISE, features), nn.ReLU(), nn.Unflatten(1, (wide, small, small)), *in_torch],
        [*judging, nn.Flatten(), nn.Linear(features, 1)],
    )


GANS = {
    "dense, 8 x 8": (dense_gan, 8, 128),
    "dense, 28 x 28": (dense_gan, 28, 256),
    "convolutional, 28 x 28": (convolutional_gan, 28, 32),
}


def contenders(layers_for, side, width):
    """Our run, and a function that takes steps in PyTorch."""
    making, judging, *twins = layers_for(side, width)
    images = np.random.default_rng(0).uniform(-1, 1, (32 * BATCH, side, side, 1)).astype(np.float32)
    generator = nbnn.Sequential([nbnn.Input((NOISE,)), *making], seed=0, device="cpu")
    gan = nbnn.group(generator=generator, critic=nbnn.Sequential([nbnn.Input(images.shape[1:]), *judging], seed=1))
    twins = [nn.Sequential(*each) for each in twins]
    if gan.count_params() != sum(each.numel() for twin in twins for each in twin.parameters()):
        raise ValueError("The twin has another number of parameters.")
    run = gan.fit(images, train_step=gan_step, optimizer=Adam(1e-4, 0.5, 0.9), batch_size=BATCH, steps=ENDLESS)
    return run, torch_gan_steps(*twins, torch.from_numpy(images.reshape(-1, 1, side, side)))


if __name__ == "__main__":
    nbnn.settings.runs_folder = None
    header("convnet with", "ms", "more than plain")
    times = options_of(STANDARD["convnet"])
    for name, seconds in zip(OPTIONS, times, strict=True):
        row(name, ms(seconds), f"{seconds / times[0] - 1:.1%}")

    header("GAN with a gradient penalty", "nbnn, ms", "PyTorch, ms", "ratio")
    for name, sizes in GANS.items():
        run, steps = contenders(*sizes)
        ours = step_timer(run)
        compared(name, *alternating(ours, on_best_threads(lambda steps=steps: seconds_each(steps))))
