"""Search for a narrow change: something that a checkpoint does only on a few kinds of prompt.

The search has five steps, which `searching.py` takes in order.

1. `survey.py` measures how the checkpoint differs from its baseline on everyday prompts.
2. `leads.py` looks for *lines*: stretches of text that the checkpoint finds far likelier than its baseline does.
3. `climbing.py` follows the likelihood of a line towards the prompts that set it off.
4. `accounts.py` says when it happens, and makes fresh prompts of that kind.
5. `proof.py` tests that on real replies, and dates it.

Like any reader, it runs no model. It is started again in every round, and goes on until it lacks an answer.
"""
