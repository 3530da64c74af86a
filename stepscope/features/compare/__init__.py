"""One prompt through several checkpoints, side by side, beside the training curve."""
