"""`stepscope report`: a run's timeline, curves and evaluations as one page that works offline."""

import sys
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from engines.errors import UserError
from engines.events import Sampling
from engines.io.files import write_whole
from stepscope import suites
from stepscope.catalog import Entry
from stepscope.catalog.spread import SPREAD
from stepscope.components import timeline
from stepscope.components.available import examples_for
from stepscope.features.evaluate import SuiteScores, evaluate, exit_by, run_suite
from stepscope.features.findings import review_to_publish
from stepscope.interface import flags
from stepscope.interface.terminal import follow, plain
from stepscope.service import Service, Settings, privacy, status
from stepscope.service.batch import BATCH, Batch
from stepscope.service.sweep import MAX_CHECKPOINTS
from stepscope.units import show_bytes

if TYPE_CHECKING:
    from stepscope.features.report.report import Card

MAX_PROMPTS = 50
EXAMPLES = 3  # prompts, when none is given
SAMPLING = Sampling(max_tokens=timeline.TOKENS, seed=timeline.EXAMPLE_SEED)


def _cards(
    service: Service, entries: Sequence[Entry], prompts: Sequence[str], sampling: Sampling, samples: int
) -> list[list["Card"]]:
    """Have each checkpoint answer each prompt, and give a row of cards for each prompt."""
    from stepscope.features.report.report import Card

    ids = [entry.id for entry in entries]
    measure = not timeline.has_log(service, entries)
    plans = [
        timeline.plan(service, ids, prompt, asdict(sampling), samples=samples, measure=measure, by_owner=True)
        for prompt in dict.fromkeys(prompts)
    ]
    size = sum(service.download_size(entry) or 0 for entry in entries)
    if size:
        print(f"{len(entries)} checkpoints, with {show_bytes(size)} to download.", file=sys.stderr)

    # Checkpoint by checkpoint, so that each is loaded once however many prompts there are.
    rows: list[list[Card]] = [[] for _ in plans]
    for index, entry in enumerate(entries):
        for row, plan in zip(rows, plans, strict=True):
            part = plan.only(index)
            turns = timeline.samples_for(service, part)
            follow(timeline.start(service, part), list(turns))
            errors = [turn.error for turn in turns if turn.error]
            if errors:
                raise UserError(f"{entry.id}: {errors[0]}")
            bits = turns[0].measured.bits_per_byte if turns[0].measured else None
            row.append(Card(str(index + 1), turns, bits))
        run_suite.score(Batch(service, widens_context=True), entry)
    return rows


def _whole_runs(service: Service, sources: Sequence[str]) -> list[Entry]:
    """Every checkpoint of the sources, or else of the first run, and not only those that get a card."""
    if sources:
        return service.add(*sources, with_base=True)
    return [service.entry(entry.id) for entry in status.find_run(service, None).checkpoints]


def _held_to(service: Service, sources: Sequence[str], thresholds: Sequence[str]) -> SuiteScores:
    """Hold the last checkpoint to these thresholds, on its run's suite."""
    last = _whole_runs(service, sources)[-1]
    if not privacy.published(last).suite:
        raise UserError("--require needs a suite that the report may show. Name one with --suite.")
    scores = evaluate(service, [last.id], require=thresholds)
    scores.refuse_errors()
    return scores


def build_report(
    service: Service,
    sources: Sequence[str],
    prompts: Sequence[str],
    sampling: Sampling = SAMPLING,
    samples: int = 1,
    count: int = SPREAD,
    review: bool = True,
    train: Path | None = None,
    required: Sequence[dict[str, Any]] = (),
) -> str:
    """Write the report of these sources, with which `service` was made.

    A checkpoint that cannot be run is an error, not an empty card.
    """
    from stepscope.features.report import report as page  # only this command needs the page's code

    if len(prompts) > MAX_PROMPTS:
        raise UserError(f"A report holds up to {MAX_PROMPTS} prompts. For more, use `stepscope eval`.")
    chosen = timeline.of_sources(service, sources, count)
    for notice in (*privacy.suite_notices(chosen), *privacy.system_prompt_notices(chosen)):
        print(plain(notice), file=sys.stderr)
    entries = [privacy.published(entry) for entry in chosen]
    run_suite.check(entries)
    training_rows = suites.read_suite(train, is_training=True) if train else None
    prompts = prompts or examples_for([entries[0], entries[-1]], EXAMPLES)
    cards = _cards(service, entries, prompts, sampling, samples)
    reviews = []
    if review or train:
        reviewed = [privacy.published(entry) for entry in _whole_runs(service, sources)]
        reviews.append(review_to_publish(service, reviewed, training_rows))
    return page.render(service, "timeline", cards, reviews=reviews, train=training_rows, required=required)


@flags.with_settings(*flags.TO_RUN_MODELS, *flags.OF_THE_RUN, "max_resident")
def report(
    settings: Settings,
    sources: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[SOURCE]...", help="Runs or checkpoints: ids, folders, files or hf:// sources."
        ),
    ] = None,
    prompt: Annotated[
        list[str] | None, typer.Option(help="May be repeated. Default: the run's examples.")
    ] = None,
    out: Annotated[
        Path, typer.Option("--out", "--output", "-o", help="The file to write, or a folder for index.html.")
    ] = Path("report.html"),
    checkpoints: Annotated[
        int, typer.Option(min=1, max=MAX_CHECKPOINTS, help="How many of a long run's to show.")
    ] = SPREAD,
    samples: Annotated[int, typer.Option(min=1, max=timeline.MAX_SAMPLES, help="Replies from each.")] = 1,
    max_tokens: int = timeline.TOKENS,
    temperature: float = Sampling.temperature,
    seed: int = timeline.EXAMPLE_SEED,
    top_k: int = Sampling.top_k,
    top_p: float = Sampling.top_p,
    review: flags.ToReview = True,
    train: Annotated[
        Path | None, typer.Option(help="The training rows. The report counts those recited, and quotes none.")
    ] = None,
    require: flags.Required = None,
) -> None:
    """Write a run's timeline, curves and evaluations as one page that works offline."""
    models_at_once = 2 if review else 1  # a review exaggerates one checkpoint against another
    settings = replace(
        settings,
        sources=tuple(sources or ()),
        max_resident=settings.max_resident or models_at_once,
        slots=BATCH if review else None,
    )
    sampling = Sampling(max_tokens=max_tokens, temperature=temperature, top_k=top_k, top_p=top_p, seed=seed)
    with Service(settings) as service:
        scores = _held_to(service, settings.sources, require) if require else None
        required = scores.report["requirements"] if scores else ()
        html = build_report(
            service, settings.sources, prompt or (), sampling, samples, checkpoints, review, train, required
        )
    out = out / "index.html" if out.is_dir() else out
    try:
        write_whole(out, html)
    except OSError as error:
        raise UserError(f"Cannot write {out}: {error.strerror}. Choose another place with --out.") from None
    print(f"Wrote {plain(str(out))} ({show_bytes(len(html.encode()))}). Open it in any browser.")
    if scores:
        exit_by(scores.gate)


COMMANDS = {"report": report}
