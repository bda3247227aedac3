"""The layer for Keras's table of operators."""

from nbnn.layers.imported.operator import TableOperator
from nbnn.layers.keras import attention, conv_lstm, functions, joints, layers, merges


class KerasOperator(TableOperator):
    """A layer or an op of an imported Keras model that no built-in layer means exactly."""

    table = attention.ENTRIES | conv_lstm.ENTRIES | functions.ENTRIES | joints.ENTRIES | layers.ENTRIES | merges.ENTRIES
    channels_first = False
