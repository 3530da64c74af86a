"""Whether a repair beats the real checkpoints of runs that forget, and what it costs."""
