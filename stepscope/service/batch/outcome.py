"""What has come of one checkpoint's requests so far."""

from dataclasses import dataclass, field
from typing import Any

from engines.events import Progress
from stepscope.catalog.registry.schema import Entry
from stepscope.service.batch.requests import BatchRequest, Value


@dataclass(frozen=True)
class Failure:
    message: str
    is_deleted: bool = False  # the checkpoint's files are no longer on disk


@dataclass(eq=False)
class Outcome:
    index: int  # of its checkpoint in the work
    entry: Entry
    requests: list[BatchRequest[Any]]  # each once
    answers: dict[BatchRequest[Any], Any] = field(default_factory=dict)  # in the order in which they came
    reused: int = 0  # of those, the ones that came from the store
    # For `Batch.stored`. None if nothing tells which weights answer, as on another server.
    key: str | None = None
    progress: Progress | None = None  # while the model is on its way
    finished: bool = False
    failure: Failure | None = None

    def __getitem__(self, request: BatchRequest[Value]) -> Value:
        answer: Value = self.answers[request]
        return answer

    @property
    def unanswered(self) -> list[BatchRequest[Any]]:
        return [request for request in self.requests if request not in self.answers]
