"""`stepscope report`: a run's timeline, curves and evaluations as one page that works offline."""

import sys
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated

import typer

from engines.errors import UserError
from engines.events import Sampling
from engines.io.files import write_whole
from stepscope import suites
from stepscope.catalog.spread import SPREAD
from stepscope.components import timeline
from stepscope.components.available import examples_for
from stepscope.features.evaluate import run_suite
from stepscope.features.findings.attended import to_publish
from stepscope.interface import flags
from stepscope.interface.terminal import follow, plain
from stepscope.service import Service, Settings, privacy, status
from stepscope.service.batch import BATCH, Batch
from stepscope.service.sweep import MAX_CHECKPOINTS
from stepscope.units import show_bytes

MAX_PROMPTS = 50
EXAMPLES = 3  # prompts, when none is given
SAMPLING = Sampling(max_tokens=timeline.TOKENS, seed=timeline.EXAMPLE_SEED)


def build_report(
    service: Service,
    sources: Sequence[str],
    prompts: Sequence[str],
    sampling: Sampling = SAMPLING,
    samples: int = 1,
    count: int = SPREAD,
    review: bool = True,
    train: Path | None = None,
) -> str:
    """`service` was made with these sources. A checkpoint that cannot be run is an error, not an empty card."""
    from stepscope.features.report import report as page  # only this command needs the page's code

    if len(prompts) > MAX_PROMPTS:
        raise UserError(f"A report holds up to {MAX_PROMPTS} prompts. For more, use `stepscope eval`.")
    entries = timeline.of_sources(service, sources, count)
    for notice in (*privacy.suite_notices(entries), *privacy.system_prompt_notices(entries)):
        print(plain(notice), file=sys.stderr)
    shown = [privacy.published(entry) for entry in entries]
    run_suite.check(shown)
    rows = suites.read_suite(train) if train else None
    settings = asdict(sampling)
    measure = not timeline.has_log(service, entries)
    ids = [entry.id for entry in entries]
    plans = {
        prompt: timeline.plan(service, ids, prompt, settings, samples=samples, measure=measure, by_owner=True)
        for prompt in prompts or examples_for([shown[0], shown[-1]], EXAMPLES)
    }
    if size := sum(service.download_size(entry) or 0 for entry in entries):
        print(f"{len(entries)} checkpoints, with {show_bytes(size)} to download.", file=sys.stderr)

    # Checkpoint by checkpoint, so that each is loaded once however many prompts there are.
    cards: dict[str, list[page.Card]] = {prompt: [] for prompt in plans}
    for index, entry in enumerate(entries):
        for prompt, whole in plans.items():
            part = whole.only(index)
            turns = timeline.samples_for(service, part)
            follow(timeline.start(service, part), list(turns))
            if error := next((turn.error for turn in turns if turn.error), None):
                raise UserError(f"{entry.id}: {error}")
            bits = turns[0].measured.bits_per_byte if turns[0].measured else None
            cards[prompt].append(page.Card(str(index + 1), turns, bits))
        run_suite.score(Batch(service, widens_context=True), shown[index])
    named = [e for source in sources for e in service.catalog.add_all(source, with_base=len(sources) == 1)]
    whole_runs = named or [service.entry(e.id) for e in status.find_run(service, None).checkpoints]
    reviews = []
    if review or train:
        reviews.append(to_publish(service, [privacy.published(entry) for entry in whole_runs], train))
    return page.render(service, "timeline", list(cards.values()), reviews=reviews, train=rows)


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
) -> None:
    """Write a run's timeline, curves and evaluations as one page that works offline."""
    settings = replace(
        settings,
        sources=tuple(sources or ()),
        max_resident=settings.max_resident or 1 + review,
        slots=BATCH if review else None,
    )
    sampling = Sampling(max_tokens=max_tokens, temperature=temperature, top_k=top_k, top_p=top_p, seed=seed)
    with Service(settings) as service:
        html = build_report(
            service, settings.sources, prompt or (), sampling, samples, checkpoints, review, train
        )
    out = out / "index.html" if out.is_dir() else out
    try:
        write_whole(out, html)
    except OSError as error:
        raise UserError(f"Cannot write {out}: {error.strerror}. Choose another place with --out.") from None
    print(f"Wrote {plain(str(out))} ({show_bytes(len(html.encode()))}). Open it in any browser.")


COMMANDS = {"report": report}
