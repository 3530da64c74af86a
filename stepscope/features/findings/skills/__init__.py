"""Checks of what a capable model can lose: generated from a seed at several levels, and graded exactly.

Each skill is a module with a `Skill` (see `check.py`), listed in `items.py`. `levels.py` finds the level that suits
a base, and `../readers/skills.py` tests for a loss at that level.
"""
