"""Two unnamed checkpoints answer, and visitors vote."""
