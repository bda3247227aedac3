"""A training step that the user has written, for `fit(train_step=)`."""
