"""Run a model on demand as the app does, in a worker process, and read that worker's peak memory."""

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from engines.events import Token
from scripts.launching import peak_rss
from stepscope.service import Answer, Service, Settings, Stream, make_ask


def disk_use(folder: Path) -> int:
    return sum(path.stat().st_blocks * 512 for path in folder.rglob("*"))


class Served:
    def __init__(self, service: Service, home: Path) -> None:
        self._service = service
        self._model = service.catalog.registry.runs[0].checkpoints[0].id
        self.home = home

    def _follow(self, stream: Stream, on_token: Callable[[], object] = lambda: None) -> Answer:
        answer = Answer(self._model)
        for batch in stream.batches():
            for _, event in batch:
                answer.absorb(event)
                if isinstance(event, Token):
                    on_token()
        if answer.error:
            raise RuntimeError(answer.error)
        return answer

    def load(self) -> None:
        self._follow(self._service.load(self._model))

    def speed(self, prompt: str, tokens: int, on_token: Callable[[], object] = lambda: None) -> float:
        """Measure the tokens a second, after the first."""
        ask = make_ask(self._model, prompt, {"max_tokens": tokens + 1}, seed=1)
        done = self._follow(self._service.compare([ask]), on_token).done
        assert done and done.tokens_per_second
        return done.tokens_per_second

    @property
    def cache(self) -> dict[str, Any]:
        return dict(self._service.pool.residents()[0].gauges["expert_cache"])

    @property
    def peak_rss(self) -> int:
        worker = self._service.pool.residents()[0].worker
        return peak_rss(worker.pid if worker else None)


@contextmanager
def served(source: object, **options: object) -> Iterator[Served]:
    """Serve one model, with an empty disk cache."""
    with tempfile.TemporaryDirectory() as home:
        os.environ["STEPSCOPE_HOME"] = home
        os.environ.pop("MODELS_DIR", None)
        fields = {"kind": "completer"} | {name: str(value) for name, value in options.items()}
        with Service(Settings((str(source),), options=fields)) as service:
            yield Served(service, Path(home))
