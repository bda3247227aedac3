"""What is measured of a network: losses, metrics, and the weights of rows and outputs."""
