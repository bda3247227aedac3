"""timm's ResNets: their files, the same networks in nbnn's layers, and their computation in PyTorch."""

import torch
import torch.nn.functional as F
from huggingface_hub import hf_hub_download

import nbnn
from nbnn import layers as L
from tests.support import need

BLOCKS = {18: (2, 2, 2, 2), 50: (3, 4, 6, 3)}


def pretrained(depth):
    try:
        return hf_hub_download(f"timm/resnet{depth}.a1_in1k", "model.safetensors")
    except OSError as error:
        return need(False, f"timm's ResNet-{depth} cannot be downloaded: {error}")


def resnet(depth=18, naming="dots", classes=1000, size=64, width=64, epsilon=1e-5, device="auto"):
    """`naming` is "dots", "underscores", "automatic" or "nested"."""

    def name(path):
        spellings = {"dots": path, "underscores": path.replace(".", "_")}
        return spellings.get(naming, path.split(".", 2)[-1] if naming == "nested" else None)

    def unit(x, filters, kernel, stride, conv, norm):
        x = L.Conv2D(filters, kernel, stride, padding=kernel // 2, use_bias=False, name=name(conv))(x)
        return L.BatchNormalization(epsilon=epsilon, momentum=0.9, name=name(norm))(x)

    def block(x, filters, stride, path):
        plans = {18: [(1, 3, stride), (1, 3, 1)], 50: [(1, 1, 1), (1, 3, stride), (4, 1, 1)]}
        y = x
        for i, (factor, kernel, step) in enumerate(plans[depth], 1):
            y = unit(L.ReLU()(y) if i > 1 else y, filters * factor, kernel, step, f"{path}.conv{i}", f"{path}.bn{i}")
        if x.shape != y.shape:
            x = unit(x, y.shape[-1], 1, stride, f"{path}.downsample.0", f"{path}.downsample.1")
        # Either order of the two sides must do.
        return L.ReLU()(x + y if filters == 2 * width else y + x)

    image = nbnn.Input((size, size, 3))
    x = L.MaxPooling2D(3, 2, padding=1)(L.ReLU()(unit(image, width, 7, 2, "conv1", "bn1")))
    for stage, count in enumerate(BLOCKS[depth]):
        nest = nbnn.Sequential(name=f"layer{stage + 1}")
        y = x
        for index in range(count):
            start = nbnn.Input(y.shape[1:]) if naming == "nested" else y
            y = block(start, width << stage, 2 if stage and not index else 1, f"layer{stage + 1}.{index}")
            if naming == "nested":
                nest.add(nbnn.Model(start, y, name=str(index)))
        x = nest(x) if nest.layers else y
    x = L.GlobalAveragePooling2D(name="features")(x)
    return nbnn.Model(image, L.Dense(classes, name=name("fc"))(x), seed=0, device=device)


def torch_features(state, x, training=()):
    """`x` is channels-first. The norms whose paths start with one of `training` use and keep batch statistics."""

    def unit(x, stride, conv, norm):
        weight = state[f"{conv}.weight"]
        x = F.conv2d(x, weight, None, stride, weight.shape[-1] // 2)
        values = (state[f"{norm}.{role}"] for role in ("running_mean", "running_var", "weight", "bias"))
        return F.batch_norm(x, *values, training=norm.startswith(training))

    x = F.max_pool2d(unit(x, 2, "conv1", "bn1").relu(), 3, 2, 1)
    for path in sorted({name[:8] for name in state if name.startswith("layer")}):
        stride = 2 if path.endswith(".0") and path != "layer1.0" else 1
        strides = (1, stride, 1) if f"{path}.conv3.weight" in state else (stride, 1)
        y = x
        for i, step in enumerate(strides, 1):
            y = unit(y.relu() if i > 1 else y, step, f"{path}.conv{i}", f"{path}.bn{i}")
        if f"{path}.downsample.0.weight" in state:
            x = unit(x, stride, f"{path}.downsample.0", f"{path}.downsample.1")
        x = (x + y).relu()
    return x.mean((2, 3))


def torch_scores(state, images):
    features = torch_features(state, torch.tensor(images).permute(0, 3, 1, 2))
    return F.linear(features, state["fc.weight"], state["fc.bias"]).numpy()


def random_state(depth=18, width=4, classes=1000):
    """A state dict for a narrow ResNet, in which no two arrays are equal."""
    roles = {"gamma": "weight", "beta": "bias", "moving-mean": "running_mean", "moving-var": "running_var"}
    generator, state = torch.Generator().manual_seed(0), {}
    for name, shape in resnet(depth, width=width, classes=classes).parameter_shapes().items():
        path, _, role = name.replace("moving_", "moving-").rpartition("_")
        values = torch.randn(shape, generator=generator)
        values = values / values[0].numel() ** 0.5 if len(shape) > 1 else values / 4
        state[f"{path}.{roles.get(role, role)}"] = values.abs() + 0.7 if role in ("gamma", "moving-var") else values
        if role == "gamma":
            state[f"{path}.num_batches_tracked"] = torch.tensor(7)
    return state
