"""The ops that composed ones call and that are not marked where they are defined, in a form that traces record."""

from nbnn.graph import autodiff, indexing, movement, node, products
from nbnn.graph.op_listener import heard_as

arange = heard_as("arange")(node.arange)
full = heard_as("full")(node.full)
custom_gradient = heard_as("custom_gradient")(autodiff.custom_gradient)
stop_gradient = heard_as("stop_gradient")(autodiff.stop_gradient)
broadcast_to = heard_as("broadcast_to")(movement.broadcast_to)
concatenate = heard_as("concatenate")(movement.concatenate)
expand_dims = heard_as("expand_dims")(movement.expand_dims)
squeeze = heard_as("squeeze")(movement.squeeze)
transpose = heard_as("transpose")(movement.transpose)
take = heard_as("take")(indexing.take)
matmul = heard_as("matmul")(products.matmul)
