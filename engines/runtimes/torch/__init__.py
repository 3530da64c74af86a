"""Models on torch."""

from engines.runtimes.torch.neighbours import hide_old_torchao

hide_old_torchao()
