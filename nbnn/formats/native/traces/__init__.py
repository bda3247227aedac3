"""What a layer computes, as a list of calls of the public ops. It stands in for code, which files never hold."""
