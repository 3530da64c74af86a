"""Stepscope's speed and memory, as ratios against peers that take turns with it in the same run."""
