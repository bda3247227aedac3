"""Keeps the targets of pixels with their pixels, where a model moves its images in training."""

from collections.abc import Sequence
from typing import cast

from nbnn.data.arrays import without_ones
from nbnn.errors import TrainingError
from nbnn.graph.elementwise import Map, where
from nbnn.graph.indexing import Gather
from nbnn.graph.movement import View, flip, moveaxis, reshape
from nbnn.graph.node import Node, ancestry
from nbnn.layers.image.augmentation import RandomCrop, RandomFlip
from nbnn.layers.image.warps import Warp, matrices_of
from nbnn.network.layer import Layer
from nbnn.training.objective.folds import dependents
from nbnn.training.objective.heads import Head
from nbnn.training.objective.logits import before_reshapes
from nbnn.training.objective.losses import CrossEntropy


def moved_along(head: Head, output: Node, arrays: Sequence[Node]) -> list[Node]:
    """The targets and their weights, moved as the images were. Those of a classifier stay as they are."""
    moved = list(arrays)
    for node in ancestry([output]):
        if not (_moves_pixels(node) and _is_by_pixel(head, node, output)):
            continue
        layer = node.origin
        can_follow = isinstance(layer, RandomFlip) or (isinstance(layer, Warp) and layer.fill_mode != "constant")
        if not (can_follow and _mirrors_with(head, node, output)):
            raise _refusal(head, node)
        places = output.shape[2:] if head.channels_first else output.shape[1:3]
        for index, x in enumerate(moved):
            if x.size > x.shape[0]:
                before = _axes_before(head, node, x, places)
                is_picture = not (index or head.classifies or head.has_labels)
                y = _flipped(node, x, before) if isinstance(layer, RandomFlip) else _warped(node, x, before, is_picture)
                moved[index] = y.astype(x.dtype)
    return moved


def _flipped(images: Node, x: Node, before: int) -> Node:
    choice = reshape(images.inputs[0][:, 0, 0, 0], (-1, *[1] * (x.ndim - 1)))
    return where(choice, flip(x, cast(int, _flipped_axis(images)) + before), x)


def _warped(images: Node, x: Node, before: int, is_picture: bool) -> Node:
    """A blend of two labels would be a third."""
    layer, pixels = cast(Warp, images.origin), moveaxis(x, 1, -1) if before else x
    interpolation = layer.interpolation if is_picture else "nearest"
    y = layer.warped(reshape(pixels, (*pixels.shape[:3], -1)), cast(Node, matrices_of(images)), interpolation)
    return moveaxis(reshape(y, pixels.shape), -1, 1) if before else reshape(y, x.shape)


def refuse_changing_targets(head: Head, output: Node) -> None:
    """An age stays when its image moves, and a box or a flow does not. Only the user knows which the numbers are."""
    if head.classifies or head.has_labels:
        return
    for node in ancestry([output]):
        layer = node.origin
        if not isinstance(layer, RandomFlip | RandomCrop | Warp) or layer.invariant_targets or not _moves_pixels(node):
            continue
        channels = output.shape[1 if head.channels_first else -1] if output.ndim > 3 else 1
        if not (_is_by_pixel(head, node, output) and channels in (1, node.shape[-1])):
            raise TrainingError(
                f'{layer.title} "{layer.name}" moves each image in training. If the targets of "{head.name}" are '
                "coordinates or directions, such as boxes or key points, they would no longer be true of it.\nIf their "
                "values do not change, as an age does not, give the layer invariant_targets=True. Otherwise take it "
                "out of the model, and move images and targets together in a source of batches."
            )


def _moves_pixels(node: Node) -> bool:
    return _flipped_axis(node) is not None or _crops(node) or matrices_of(node) is not None


def _flipped_axis(node: Node) -> int | None:
    """If the node picks between a map and its mirror image."""
    if node.primitive != Map("where") or node.ndim < 4:
        return None
    for mirrored, plain in (node.inputs[1:], node.inputs[:0:-1]):
        if isinstance(mirrored.primitive, View) and mirrored.inputs[0] is plain:
            return next((axis for axis, step in mirrored.primitive.walks if step < 0), None)
    return None


def _crops(node: Node) -> bool:
    is_crop = isinstance(node.origin, RandomCrop) and isinstance(node.primitive, Gather)
    return is_crop and node.size < node.inputs[0].size


def _has_places(node: Node) -> bool:
    return len(without_ones(node.shape[1:])) > 1


def _stays_a_map(moved: Node, output: Node) -> bool:
    """Whether each layer on some way to the output gives a map."""
    maps = {moved}
    for node in ancestry([output], {moved}):
        if any(x in maps and (x.origin is node.origin or _has_places(x)) for x in node.inputs):
            maps.add(node)
    return any(each in maps and _has_places(each) for each in (output, before_reshapes(output)))


def _is_by_pixel(head: Head, moved: Node, output: Node) -> bool:
    if not head.loss.judges_steps:
        return False
    if _stays_a_map(moved, output):
        return True
    is_stated = isinstance(head.loss, CrossEntropy) or getattr(moved.origin, "invariant_targets", False)
    if is_stated and not _has_places(output):
        return False
    # Behind a flat layer, only its size shows that the output is an image.
    pixels = moved.size // moved.shape[-1]
    has_many = min(moved.shape[1:3]) > 1 and moved.shape[0] == output.shape[0] and output.size in (pixels, moved.size)
    return has_many or len(without_ones(output.shape[1:])) > 2 or (output.ndim > 3 and _has_places(output))


def _mirrors_with(head: Head, flipped: Node, output: Node) -> bool:
    """Whether the output is a map of the same area, the same way round, and made from no other image."""
    places = output.shape[2:] if head.channels_first else output.shape[1:3]
    if len(places) != 2 or output.ndim > 4 or output.shape[0] != flipped.shape[0]:
        return False
    if any(max(pair) % min(pair) for pair in zip(places, flipped.shape[1:3], strict=True)):
        return False
    if places != flipped.shape[1:3] and (output.ndim == 3 or not _stays_a_map(flipped, output)):
        return False
    others = (node for node in ancestry([output], {flipped}) if node.origin is None and node.ndim > 3)
    if any(node.shape[0] == output.shape[0] for node in others):
        return False
    for node in dependents([flipped], output):
        if isinstance(node.primitive, View) and node.ndim == node.inputs[0].ndim:
            order = [axis for axis, step in node.primitive.walks if step]
            # Channels may move between the first place and the last.
            if not any(each == sorted(each) for each in ([x for x in order if x != c] for c in (1, node.ndim - 1))):
                return False
            if order[:3] == [0, 2, 1] and not head.channels_first:
                return False
    return True


def _axes_before(head: Head, node: Node, x: Node, places: Sequence[int]) -> int:
    """How many axes lie between the rows and the pixels of targets or weights."""
    for count in (1, 0) if head.channels_first and not isinstance(head.loss, CrossEntropy) else (0,):
        if x.shape[1 + count : 3 + count] == tuple(places):
            return count
    raise _refusal(head, node)


def _refusal(head: Head, node: Node) -> TrainingError:
    name = f'{node.origin.title} "{node.origin.name}"' if isinstance(node.origin, Layer) else "A layer"
    return TrainingError(
        f'{name} moves the pixels of each image in training, and the targets of "{head.name}", which are for pixels '
        "too, cannot follow them.\nTake it out of the model, and move images and targets together in a source of "
        "batches. Targets do follow a flip, rotation, zoom or translation of all inputs, if the output is a map of the "
        'same area and fill_mode is not "constant". If a flat output only has as many values as there are pixels, '
        "give the layer invariant_targets=True."
    )
