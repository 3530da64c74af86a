"""Runtimes: token ids in, logits out. Each is imported only by a worker that needs it."""
