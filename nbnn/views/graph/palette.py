"""The layers that the graph offers for a place, as the text of their constructors."""

import ast
from collections.abc import Sequence

from nbnn import layers as L
from nbnn.layers.merge_layer import MODES
from nbnn.network.inputs import input_like
from nbnn.network.layer import Layer
from nbnn.network.tensor import Tensor
from nbnn.views.graph.messages import Choice

# The likeliest first. `width` is that of the tensor, so that the layers after it keep their weights.
_FOR_MAPS = [
    'Conv2D({width}, 3, padding="same", activation="relu")',
    'Conv1D({width}, 3, padding="same", activation="relu")',
    'Conv3D({width}, 3, padding="same", activation="relu")',
    "MaxPooling2D(2)",
    "MaxPooling1D(2)",
    "MaxPooling3D(2)",
]
_USUAL = [
    'Dense({width}, activation="relu")',
    "Dense(10)",
    "BatchNormalization()",
    "Dropout(0.2)",
    "ReLU()",
    "Flatten()",
    "GlobalAveragePooling2D()",
    "GlobalAveragePooling1D()",
    "LSTM({width}, return_sequences=True)",
    "GRU({width}, return_sequences=True)",
    "LayerNormalization()",
    'Activation("gelu")',
    'SeparableConv2D({width}, 3, padding="same", activation="relu")',
    'DepthwiseConv2D(3, padding="same")',
    "Conv2DTranspose({width}, 2, strides=2)",
    "UpSampling2D(2)",
    "AveragePooling2D(2)",
    "AveragePooling1D(2)",
    "GlobalMaxPooling2D()",
    "GlobalMaxPooling1D()",
    "SpatialDropout2D(0.1)",
    "GroupNormalization(1)",
    "RMSNormalization()",
    "LeakyReLU()",
    "PReLU()",
    "Softmax()",
    "Rescaling(0.5)",
    "Normalization()",
    "GaussianNoise(0.1)",
    'RandomFlip("horizontal")',
    "RandomRotation(0.05)",
    "ZeroPadding2D(1)",
    "Cropping2D(1)",
    "Resizing(32, 32)",
    "Reshape((-1, 1))",
    "SimpleRNN({width})",
    "TargetScaling()",
]
_FOR_IDS = ["Embedding(1000, 32)"]
_NARROWEST = 16


def layers_for(inputs: Sequence[Tensor]) -> list[Choice]:
    """Those that can take these tensors come first."""
    x = inputs[0]
    own = x.shape[1 if x.layout.channels_first else -1] if x.ndim > 1 else None
    if inputs[1:]:
        texts = [f'Merge(mode="{mode}")' for mode in MODES] + ["MultiHeadAttention(4, 16)"] * (x.ndim == 3)
    else:
        texts = [*_FOR_IDS * (x.dtype == "int32"), *_FOR_MAPS, *_USUAL, *_FOR_IDS * (x.dtype != "int32")]
    width = _NARROWEST if x.layer.is_input or not own else own
    choices = [_tried(text.format(width=width), inputs) for text in texts]
    return sorted(choices, key=lambda each: not each["fits"])


def _tried(text: str, inputs: Sequence[Tensor]) -> Choice:
    try:
        y = layer_from(text)(list(map(input_like, inputs)))
    except (ValueError, TypeError):
        return Choice(text=text, fits=False, result="does not fit here")
    return Choice(text=text, fits=True, result=str(y.node.shape))


def layer_from(text: str) -> Layer:
    """A built-in layer with plain values for arguments. No code is run."""
    try:
        call = ast.parse(text.strip().removeprefix("L."), mode="eval").body
        if not (isinstance(call, ast.Call) and isinstance(call.func, ast.Name)):
            raise ValueError
        arguments = list(map(ast.literal_eval, call.args))
        settings = {str(each.arg): ast.literal_eval(each.value) for each in call.keywords}
    except (SyntaxError, ValueError):
        raise ValueError(f'Write a layer with plain values, such as Dense(8, activation="relu"), not {text}') from None
    kind = getattr(L, call.func.id, None) if call.func.id in L.__all__ else None
    if not (isinstance(kind, type) and issubclass(kind, Layer)):
        raise ValueError(f"There is no layer called {call.func.id}.")
    return kind(*arguments, **settings)
