"""One prompt through a run, a checkpoint at a time."""
