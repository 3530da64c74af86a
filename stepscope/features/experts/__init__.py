"""A mixture of experts' routing, and what a large model would take to run."""
