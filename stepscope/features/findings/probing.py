"""Put the shipped prompts to a checkpoint, and keep its replies under its weights' identity."""

import functools
import json
import threading
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from engines.errors import ModelError
from engines.events import Exam, Progress, Sampling
from engines.identity import digest
from stepscope.catalog import assets_folder
from stepscope.catalog.registry.schema import Entry
from stepscope.features.evaluate.measuring import Prompter
from stepscope.features.evaluate.running import storage_key
from stepscope.service import Answer, Service, make_ask
from stepscope.service.database import Database
from stepscope.service.requests import thinking
from stepscope.service.settings import home
from stepscope.service.storing import identify, key_as_run, results_key
from stepscope.suites import grading

FILE = "findings.sqlite"
METHOD = 1  # raise it when a stored reply changes its meaning
TO_FIND = 16  # the first prompts, in whose replies phrases are looked for; the rest confirm them
TOKENS = 56
FACT_TOKENS = {"chat": 32, "completer": 16}
_TABLES = (
    "CREATE TABLE replies (identity TEXT, probe TEXT, reply TEXT NOT NULL, PRIMARY KEY (identity, probe))",
)


@dataclass(frozen=True)
class Probe:
    prompt: str
    seed: int
    max_tokens: int = TOKENS
    temperature: float = Sampling.temperature
    exaggerate: float = 0.0
    answers: tuple[str, ...] = ()  # of a fact

    @property
    def settings(self) -> dict[str, Any]:
        usual = {"seed": self.seed, "max_tokens": self.max_tokens, "temperature": self.temperature}
        return usual | ({"exaggerate": self.exaggerate} if self.exaggerate else {})


@dataclass(frozen=True)
class Reply:
    probe: Probe
    text: str  # without its thought, unless it never got past that
    ended: bool
    undeclared_end: str = ""
    is_right: bool = False


@functools.cache
def _shipped() -> dict[str, Any]:
    return dict(json.loads((assets_folder() / "review" / "prompts.json").read_bytes()))


def open_probes(entry: Entry) -> list[Probe]:
    """Every checkpoint gets the same noise for the same prompt."""
    return [Probe(prompt, seed) for seed, prompt in enumerate(_shipped()[entry.kind], 1)]


def fact_probes(entry: Entry) -> list[Probe]:
    tokens = FACT_TOKENS[entry.kind]
    return [
        Probe(one[entry.kind], 0, tokens, 0, answers=tuple(one["answers"])) for one in _shipped()["facts"]
    ]


@dataclass
class Prober:
    service: Service
    at_once: int  # requests between two saves
    cancel: threading.Event = field(default_factory=threading.Event)
    on_progress: Callable[[Entry, Progress], None] = lambda *_: None
    before_running: Callable[[Entry], None] = lambda _: None  # it may raise Cancelled

    def __post_init__(self) -> None:
        self._database = Database(home() / FILE, _TABLES)
        self._heard: dict[tuple[str, tuple[Probe, ...]], list[Reply]] = {}

    def prompter(self, entry: Entry) -> Prompter:
        return Prompter(self.service, entry, "", self.cancel, functools.partial(self.on_progress, entry))

    def replies(self, entry: Entry, probes: Sequence[Probe], since: Entry | None = None) -> list[Reply]:
        """`since` is for probes that are exaggerated."""
        if (key := (entry.id, tuple(probes))) not in self._heard:
            stored = self._measured(entry, probes, since)
            self._heard[key] = [_reply(entry, *pair) for pair in zip(probes, stored, strict=True)]
        return self._heard[key]

    def _stored(self, identity: str) -> dict[str, str]:
        with self._database.reading() as connection:
            return dict(
                connection.execute("SELECT probe, reply FROM replies WHERE identity = ?", (identity,))
            )

    def _measured(self, entry: Entry, probes: Sequence[Probe], since: Entry | None) -> list[dict[str, Any]]:
        other = since and (start := identify(self.service, since)) and results_key(start, since)
        keys = {probe: digest(METHOD, asdict(replace(probe, answers=())), other)[:32] for probe in probes}

        def has_all(name: str) -> bool:
            if (
                not (is_whole := set(keys.values()) <= self._stored(name).keys())
                and self.service.checks.enabled
            ):
                self.before_running(entry)
            return is_whole

        prompter = self.prompter(entry)
        identity, plain, name = storage_key(prompter, has_all)
        stored = self._stored(name)
        missing = [probe for probe in probes if keys[probe] not in stored]
        for at in range(0, len(missing), self.at_once):
            self.before_running(entry)
            self.on_progress(entry, Progress("loading", at, len(missing), detail="writing"))
            group = missing[at : at + self.at_once]
            answers = prompter.run([self._request(entry, probe, since) for probe in group])
            readies = [answer.ready for answer in answers if answer.ready]
            if not identity.is_current() or any(ready.stamp != identity.stamp for ready in readies):
                raise ModelError("Its files changed while it was being read. Run again once they are saved.")
            new = {keys[probe]: _kept(answer) for probe, answer in zip(group, answers, strict=True)}
            with self._database.writing() as connection:
                rows = [(key_as_run(plain, readies[0]), *row) for row in new.items()]
                connection.executemany("INSERT OR REPLACE INTO replies VALUES (?, ?, ?)", rows)
            stored |= new
        return [json.loads(stored[keys[probe]]) for probe in probes]

    def _request(self, entry: Entry, probe: Probe, since: Entry | None) -> Any:
        settings = probe.settings | thinking([entry], False) | {"since": since and since.id}
        asked = self.service.request_for(
            replace(make_ask(entry.id, probe.prompt, settings, seed=0), routes=False)
        )
        return asked if probe.exaggerate else Exam((), asked)  # an exam shares the start of its prompt


def _kept(answer: Answer) -> str:
    thought, text, _ = answer.parts
    ended = not answer.done or answer.done.finish_reason == "stop"
    undeclared = answer.done.undeclared_end if answer.done else ""
    return json.dumps({"text": text or thought, "ended": ended, "undeclared_end": undeclared})


def _reply(entry: Entry, probe: Probe, kept: dict[str, Any]) -> Reply:
    runs_on = entry.kind == "completer"
    is_right = grading.grade(kept["text"], probe.answers, probe.prompt, runs_on=runs_on) == "right"
    return Reply(probe, **kept, is_right=is_right)
