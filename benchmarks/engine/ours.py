"""Ask a run for the review's usual replies, as `stepscope review` does, through the batch layer and a real worker.

    python -m benchmarks.engine.ours FOLDER DEVICE [PRECISION]

It prints, as JSON, the seconds that it took to load and to answer, and what ran the model. `worker_seconds`
is the worker's CPU time for the replies, and `worker_seconds_alone` that for one more reply of 48 tokens, alone.
"""

import json
import sys
import time
from pathlib import Path
from typing import Any

BEGAN = time.perf_counter()

import psutil  # noqa: E402

from engines.events import Sampling  # noqa: E402
from stepscope.features.findings.questions import fact_questions, open_questions  # noqa: E402
from stepscope.service import Service  # noqa: E402
from stepscope.service.batch import BATCH, ReplyRequest, command_batch  # noqa: E402
from stepscope.service.requests import Ask  # noqa: E402
from stepscope.service.results import Answer, collect  # noqa: E402
from stepscope.service.settings import Settings  # noqa: E402


def workers_seconds() -> float:
    return sum(sum(worker.cpu_times()[:2]) for worker in psutil.Process().children())


def main(folder: Path, device: Any, precision: str | None = None) -> None:
    options = {"precision": precision} if precision else {}
    settings = Settings(max_resident=2, slots=BATCH, device=device, options=options)
    questions = [*open_questions("chat"), *fact_questions("chat")]
    with Service(settings) as service, command_batch(service, fresh=True) as batch:
        entries = service.add(str(folder / "run"))
        batch.run([(entry, [ReplyRequest("Hello", max_tokens=1)]) for entry in entries])
        loaded, used = time.perf_counter(), [workers_seconds()]
        outcomes = batch.run([(entry, questions) for entry in entries])
        seconds = time.perf_counter() - loaded
        used.append(workers_seconds())
        for outcome in outcomes:
            assert len(outcome.answers) == len(questions), outcome.failure
        stream = service.compare([Ask(entries[-1].id, "Hello", Sampling(max_tokens=48))])
        (alone,) = collect(stream, [Answer(entries[-1].id)], lambda: False)
        assert alone.done is not None, alone.error
        residents = service.pool.residents()
        ready = residents[0].ready
        assert ready is not None
        found = {"loading": loaded - BEGAN, "replies": seconds, "checkpoints": len(entries)}
        found |= {"worker_seconds": used[1] - used[0], "worker_seconds_alone": workers_seconds() - used[1]}
        ran = {"runtime": ready.runtime, "precision": ready.precision, "device": ready.device}
        print(json.dumps(found | ran | {"ram": sum(resident.rss() for resident in residents)}))


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
