"""What drove a prediction: the places of an image, or the columns of a table."""
