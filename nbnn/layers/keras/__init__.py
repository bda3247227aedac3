"""The layers and ops of Keras that no built-in layer means exactly."""
