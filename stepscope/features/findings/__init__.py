"""Say what training changed, with proof.

`review.py` takes a run's checkpoints through `probing.py`, and has what they wrote read by `habits.py`, `phrases.py`
and `knowledge.py`, with the tests in `significance.py`. To add a kind of finding, add a reader to its `READERS`.
"""
