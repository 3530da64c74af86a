"""One text read by several checkpoints, and how far their weights moved."""
