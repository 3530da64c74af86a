"""`stepscope.open`, and the `Run` that it gives. docs/python.md shows how to use them."""

import atexit
import json
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

from engines.devices import Device
from engines.errors import UserError
from stepscope import features, suites
from stepscope.catalog.registry.schema import Entry
from stepscope.features.compare import Replies, replies_to
from stepscope.features.evaluate import CONFIDENCE, Graders, SuiteScores, evaluate
from stepscope.features.findings import (
    Subject,
    groups_named,
    refuse_errors,
    review_now,
    served_entry,
    suite_for,
)
from stepscope.features.repair import KEEP, Order, repair_now
from stepscope.python.results import Checkpoints, Findings, Repaired
from stepscope.service import Service, Settings, privacy, status
from stepscope.service.batch import BATCH
from stepscope.suites.items import OWNER, TRAINING, Suite, parse_suite
from stepscope.units import parse_bytes

if TYPE_CHECKING:
    import gradio as gr

Source = str | os.PathLike[str]
Model = Source | Entry  # an id, a source, or one of `Run.checkpoints`
Rows = Source | Iterable[Mapping[str, Any]]  # a file; or a list of dicts, a datasets.Dataset or a DataFrame

SLOTS = BATCH // 2


def _named(models: Model | Sequence[Model]) -> list[str]:
    listed = [models] if isinstance(models, str | os.PathLike | Entry) else models
    return [model.id if isinstance(model, Entry) else os.fspath(model) for model in listed]


def _suite(rows: Rows, name: str) -> Suite:
    if isinstance(rows, str | os.PathLike):
        return suites.read_suite(Path(rows), is_training=name == "train")
    if isinstance(rows, Mapping):
        raise UserError(f"The {name} is a mapping. Give a list of rows, or one split of a data set.")
    if hasattr(rows, "iloc"):  # a DataFrame would give its columns' names
        text = rows.to_json(orient="records", lines=True)  # type: ignore[attr-defined]
    else:
        text = "\n".join(json.dumps(row, default=_plain) for row in rows)
    is_training = name == "train"
    suite = parse_suite(
        text.encode(), f"{name}.jsonl", TRAINING if is_training else OWNER, is_training=is_training
    )
    return replace(suite, has_lines=False)  # its places are positions in what was given


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)


class Run:
    """Checkpoints, and the worker processes that run them. Those end with `close`, or when Python does.

    A checkpoint that cannot be run raises `UserError`. With `strict=False`, its result has the `error` instead.
    """

    def __init__(self, settings: Settings) -> None:
        self._stack = ExitStack()
        self.service = self._stack.enter_context(Service(settings))
        self._is_watched = False
        atexit.register(self.close)

    def __enter__(self) -> "Run":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        atexit.unregister(self.close)
        self._stack.close()

    @property
    def checkpoints(self) -> Checkpoints:
        """The checkpoints in training order, as they are on disk at this moment."""
        entries = [entry for group in self._groups() for entry in group]
        return Checkpoints(self.service.catalog.in_training_order(entries))

    def _groups(self) -> list[list[Entry]]:
        """List each run's checkpoints, in the order of the sources."""
        service = self.service
        if service.closed.is_set():
            raise UserError("This run is closed. Open it again with stepscope.open.")
        if not self._is_watched:
            service.catalog.refresh()
        if not service.settings.sources:
            run = status.find_run(service, None)
            return [[service.entry(entry.id) for entry in run.checkpoints]] if run.checkpoints else []
        given = service.catalog.given()
        groups = []
        for run in service.registry.runs:
            group = [service.entry(entry.id) for entry in run.checkpoints if entry.id in given]
            if group:
                groups.append(group)
        return groups

    def _saved(self) -> Checkpoints:
        found = self.checkpoints
        if not found:
            raise UserError("No checkpoint has been saved yet. Try again after the first one.")
        return found

    def compare(
        self,
        prompt: str | list[dict[str, Any]],
        models: Model | Sequence[Model] | None = None,
        *,
        system: str = "",
        seed: int | None = None,
        exaggerate: float = 0,
        since: Model | None = None,
        strict: bool = True,
        **sampling: Any,
    ) -> Replies:
        """Put one prompt or conversation to these, or else to the first and last checkpoint, with shared noise.

        `sampling` is max_tokens, temperature, top_k, top_p, repetition_penalty, stop, chat_template_kwargs and tools.
        """
        if models is None:
            saved = self._saved()
            models = saved if len(saved) == 1 else [saved[0], saved[-1]]
        replies = replies_to(
            self.service,
            prompt,
            _named(models),
            sampling | {"exaggerate": exaggerate},
            system=system,
            seed=seed,
            since=_named(since)[0] if since else None,
        )
        if strict:
            replies.refuse_errors()
        return replies

    def evaluate(
        self,
        suite: Rows | None = None,
        models: Model | Sequence[Model] | None = None,
        *,
        baseline: Model | None = None,
        gates: Sequence[str] | None = None,
        require: Sequence[str] = (),
        graders: Graders = (),
        max_tokens: int | None = None,
        confidence: float = CONFIDENCE,
        batch: int = BATCH,
        fresh: bool = False,
        ray: str | None = None,
        strict: bool = True,
    ) -> SuiteScores:
        """Score these checkpoints, or else all, on a suite: by default the run's own, or else the starter suite.

        `gates` are the metrics whose clear drops are `regressions`; an empty list is the usual ones. `require`
        are thresholds for the last checkpoint, such as "urgent >= 90%". `graders` are functions of the reply.
        """
        scores = evaluate(
            self.service,
            _named(self._saved() if models is None else models),
            None if suite is None else _suite(suite, "suite"),
            baseline=_named(baseline)[0] if baseline else None,
            gates=gates,
            require=require,
            graders=graders,
            max_tokens=max_tokens,
            confidence=confidence,
            batch=batch,
            fresh=fresh,
            ray=ray,
        )
        if strict:
            scores.refuse_errors()
            scores.gate.refuse_unexamined()
        return scores

    def review(
        self,
        suite: Rows | None = None,
        *,
        train: Rows | None = None,
        all_rows: bool = False,
        effort: float | None = None,
        models: Model | Sequence[Model] | None = None,
        served: str | None = None,
        intended: str | Sequence[str] = (),
        ray: str | None = None,
        strict: bool = True,
    ) -> Findings:
        """What training changed, with proof, which checkpoint to keep, and of several runs which is better.

        `train` are its training rows, of which it lists those that show each finding. Of a large file the model
        scores only a part, unless `all_rows`. `intended` names the habits that it was meant to learn.
        `effort` multiplies the length of the search for narrow changes, which 0 leaves out.
        `served` is the address of a server that should be running the last checkpoint.
        """
        service, rows = self.service, None if train is None else _suite(train, "train")
        if models is None:
            self._saved()  # refuses a run that has yet to save
            groups = self._groups()
        else:
            groups = groups_named(service, _named(models))
        if served:
            groups.append([served_entry(served, groups)])
        items = suite_for(groups) if suite is None else _suite(suite, "suite")
        marks = [intended] if isinstance(intended, str) else intended
        review = review_now(
            service, Subject(groups, items, rows, marks, all_rows=all_rows, effort=effort), ray
        )
        if strict:
            refuse_errors(review)
        return Findings.of(review, [entry for group in groups for entry in group], rows)

    def repair(
        self,
        suite: Rows | None = None,
        *,
        out: Source | None = None,
        keep: float = KEEP,
        intended: str | Sequence[str] = (),
        replay: Source | None = None,
        train: Rows | None = None,
    ) -> Repaired:
        """Find a weakened checkpoint that keeps the task and does less damage than the real ones.

        If there is one, it is written to `out`, a new folder. `keep` is the least share of the run's gain on the
        suite to keep. `intended` names the habits that it was meant to learn, which are no damage.
        `replay` is a new file for rows to mix into the next run, in the form of the rows of `train`.
        """
        self._saved()  # refuses a run that has yet to save
        entries, *others = self._groups()
        if others:
            raise UserError("A repair is of one run, and several are open. Open only the one to repair.")
        order = Order(
            entries,
            suite_for([entries]) if suite is None else _suite(suite, "suite"),
            is_suite_private=suite is None and bool(privacy.private_suites(entries)),
            out=None if out is None else Path(out),
            keep=keep,
            intended=[intended] if isinstance(intended, str) else intended,
            replay=None if replay is None else Path(replay),
            train=None if train is None else _suite(train, "train"),
        )
        return Repaired(**dict(repair_now(self.service, order)))

    def ui(self) -> "gr.Blocks":
        """The whole page, to `launch()`. Inside a `gr.Blocks` of your own, it is laid out there."""
        from stepscope.ui.app import App  # Gradio takes seconds to import

        if not self._is_watched:
            self._is_watched = True
            self.service.start()
            features.start_idle_jobs(self.service)
        app = App(self.service)
        self._stack.callback(app.close, verbose=False)
        return app


def _size(name: str, given: int | str | None) -> int | None:
    try:
        return parse_bytes(given) if isinstance(given, str) else given
    except ValueError as error:
        raise UserError(f"{name}: {error}.") from None


def open(
    *sources: Source,
    registry: Source | None = None,
    max_resident: int | None = None,
    ram: int | str | None = None,
    gpu_memory: int | str | None = None,
    threads: int | None = None,
    device: Device = "auto",
    **fields: Any,
) -> Run:
    """Open runs or checkpoints, as the commands take them, or else the registry's first run. Nothing is loaded yet.

    `fields` are a checkpoint's in the registry, such as system, suite, graders, base and precision.
    """
    if device not in get_args(Device):
        raise UserError(f"device must be one of {', '.join(get_args(Device))}, not {device!r}.")
    options = {
        name: os.fspath(v) if isinstance(v, os.PathLike) else v for name, v in fields.items() if v is not None
    }
    limits: dict[str, Any] = {"max_resident": max_resident, "threads": threads, "slots": SLOTS}
    limits |= {"ram": _size("ram", ram), "gpu_memory": _size("gpu_memory", gpu_memory), "device": device}
    listed = Path(registry) if registry else None
    return Run(Settings(tuple(_named(sources)), listed, options, wait=True, **limits))
