"""Brings a saved run of version 1 up to date, where its objective meant something else than it does now."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from nbnn.api.model import Model
from nbnn.graph.node import Array
from nbnn.layers.table.target_scaling import TargetScaling
from nbnn.network.layer import Layer
from nbnn.network.network import Network
from nbnn.network.parameter import Parameter
from nbnn.network.tensor import Tensor
from nbnn.training.objective import losses
from nbnn.training.objective.logits import holds_logits
from nbnn.training.objective.objective import inference_trace
from nbnn.training.objective.ranges import range_of
from nbnn.training.objective.samples import counted_targets
from nbnn.training.objective.target_scales import MOST_QUANTITIES
from nbnn.training.step.recipe import Recipe


def stated_losses(network: Network, loss: Any) -> Any:
    """An output that could hold either counted as logits."""
    named = dict(loss) if isinstance(loss, Mapping) else dict.fromkeys(network.output_names, loss)
    for name, output in zip(network.output_names, inference_trace(network)[1], strict=True):
        each = named.get(name)
        if each in losses.NAMES[:2] and holds_logits(output, is_binary=each.startswith("binary")) is None:
            loss = named = named | {name: f"{each}_from_logits"}
    return loss


def with_target_scaling(
    model: Model, recipe: Recipe, document: Mapping[str, Any], named: Mapping[str, Parameter], arrays: dict[str, Array]
) -> tuple[Model, Recipe]:
    """The scale lay in the last layers' weights, and the optimizer worked on what was left of them without it.

    It moves into a new layer, which takes the output's name. So the predictions and the optimizer's state still hold.
    """
    objective, outputs, keys = recipe.objective, list(model.outputs), {each: key for key, each in named.items()}
    heads = [head for head in objective.heads if head.name in (document.get("scale_targets") or ())]
    if not heads:
        return model, recipe
    class_names, columns, nodes = model.class_names, model.columns, inference_trace(model)[1]
    for layer in model.wiring.layers:
        name = model.wiring.names[layer]
        layer.given_name = f"{name}_unscaled" if name in (head.name for head in heads) else name
    for head in heads:
        last = [each.own_parameters for each in _last_layers(outputs[head.place])]
        data = recipe.training
        rows = data.read(data.rows[:: max(len(data) // 2048, 1)])
        units, bias = last[0]["weight"].shape[0], next((own["bias"] for own in last if "bias" in own), None)
        values, weights = (
            np.concatenate(x).reshape(-1, units) for x in zip(*counted_targets(objective, head, rows), strict=True)
        )
        mean = np.average(values, 0, weights) * (bias is not None)
        squares = np.average((values - mean) ** 2, 0, weights)
        spread = np.sqrt(squares if units <= MOST_QUANTITIES else np.full(units, squares.mean()))
        scale = 2 ** np.round(np.log2(np.where(spread > 0, spread, 1) / document["feature_sizes"][head.name]))
        # A ReLU lets a factor through, but no offset.
        mean *= range_of(nodes[head.place]).reach > 0
        for parameter in (each for own in last for each in own.values()):
            for key in (key for key in arrays if key.endswith(f"/weights/{keys[parameter]}")):
                arrays[key] = ((arrays[key].T - mean * (parameter is bias)) / scale).T.astype(parameter.dtype)
        scaling = TargetScaling(-1 if units > 1 else None, mean, scale**2)
        scaling.given_name = head.name
        outputs[head.place] = scaling(outputs[head.place])
    scaled = Model(model.inputs, outputs, seed=model.seed, device=model.device)
    scaled.given_name = model.name
    scaled.class_names, scaled.columns, scaled._measures = class_names, columns, model._measures
    return scaled, replace(recipe, step=recipe.step.on(scaled._as_wired()))


def _last_layers(y: Tensor) -> Iterator[Layer]:
    """Only sums, rectifiers and reshapes lay between them and the output."""
    if isinstance(y.layer, Network):
        yield from _last_layers(y.layer.outputs[y.call.outputs.index(y)])
    elif y.layer.own_parameters:
        yield y.layer
    else:
        for x in y.call.inputs:
            yield from _last_layers(x)
