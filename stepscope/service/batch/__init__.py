"""The one way to run many requests: these requests on these checkpoints, with answers as they come.

    outcomes = Batch(service).run([(entry, requests) for entry in entries])

It alone knows which weights an answer belongs to, waits for the check, retries, cancels, gives way to visitors
and keeps the store. A feature says what it wants to know (`requests.py`), and computes on the answers.
"""

from stepscope.service.batch.batch import BATCH, Batch, command_batch
from stepscope.service.batch.outcome import Failure, Outcome
from stepscope.service.batch.recent import RecentStore
from stepscope.service.batch.requests import (
    BatchRequest,
    Likelihood,
    RawRequest,
    ReplyRequest,
    ScoreRequest,
    Step,
    Steps,
    Target,
    WrittenReply,
)
from stepscope.service.batch.store import AnswerStore, MemoryStore
