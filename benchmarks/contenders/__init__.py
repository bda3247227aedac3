"""A module for each library, which runs in a worker. Its functions prepare a job, and give a timer for it."""
