"""What networks are made of: layers' base, tensors, parameters, masks and the wiring between them."""
