"""Keep some experts in RAM and on disk, and run a model on those."""
