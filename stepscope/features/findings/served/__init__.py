"""Whether a live server is running a checkpoint. It is the part of `readers/exports.py` that cannot see the weights.

The server answers a few prompts, always with its likeliest token. Its replies are then scored here, by the
checkpoint and by its *rivals*: its base, and the other checkpoints of its run. Only prompts are ever sent.

`servers.py` finds the servers and the rivals, `prompts.py` chooses what to ask, and `probes.py` asks it.
`transcript.py` lines the replies up with our tokens, and `fit.py` measures how well a model explains them.
`verdict.py` names the cause, with `templates.py`, `rivals.py` and `endings.py`.
"""
