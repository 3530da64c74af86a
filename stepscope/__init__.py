"""See what training changed: language-model checkpoints side by side."""
