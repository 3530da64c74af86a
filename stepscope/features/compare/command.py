"""`stepscope compare`: one prompt through several models, in a terminal or as JSON."""

from typing import Annotated, Any

import typer

from engines.events import Sampling
from stepscope.features.compare.replies import replies_to
from stepscope.interface import flags
from stepscope.interface.terminal import plain, print_json
from stepscope.service import Answer, Service, Settings
from stepscope.service.results import compared

_ENDINGS = {"stop": "it finished", "length": "reached --max-tokens", "cancelled": "cancelled"}


@flags.with_settings(*flags.TO_RUN_MODELS, "max_resident")
def compare(
    settings: Settings,
    models: Annotated[list[str], typer.Argument(metavar="MODEL...", help=flags.MODEL_HELP)],
    prompt: Annotated[str, typer.Option(help="A completer continues it; a chat model answers it.")],
    system: Annotated[str, typer.Option(help="A system prompt for chat models.")] = "",
    max_tokens: int = Sampling.max_tokens,
    temperature: Annotated[
        float, typer.Option(help="0 always takes the likeliest token.")
    ] = Sampling.temperature,
    seed: Annotated[int | None, typer.Option(help="Default: one is drawn for all the models.")] = None,
    top_k: int = Sampling.top_k,
    top_p: float = Sampling.top_p,
    repetition_penalty: float = Sampling.repetition_penalty,
    stop: Annotated[list[str] | None, typer.Option(help="End a reply at this text. May be repeated.")] = None,
    exaggerate: Annotated[
        float, typer.Option(help="Add this many times what each has learnt since the first. Try 1.")
    ] = 0,
    since: Annotated[
        str | None,
        typer.Option(metavar="MODEL", help="For --exaggerate. Default: the first, or a lone one's base."),
    ] = None,
    as_json: flags.AsJson = False,
) -> None:
    """Run one prompt through several models, with shared randomness."""
    sampling: dict[str, Any] = {
        "max_tokens": max_tokens,
        "temperature": temperature,
        "top_k": top_k,
        "top_p": top_p,
        "repetition_penalty": repetition_penalty,
        "stop": stop,
        "exaggerate": exaggerate,
    }
    with Service(settings) as service:
        answers = replies_to(service, prompt, models, sampling, system=system, seed=seed, since=since)

    if as_json:
        print_json(compared(answers))
    else:
        for answer in answers:
            _print_reply(answer)
        for note in answers.notes:
            print(note)
    answers.refuse_errors()


def _print_reply(answer: Answer) -> None:
    if not (answer.ready and answer.done):
        return
    speed = f", {answer.done.tokens_per_second:.0f} tokens/s" if answer.done.tokens_per_second else ""
    typer.secho(f"== {plain(answer.model)} ({answer.ready.runtime}, {answer.ready.precision})", bold=True)
    print(plain(answer.text))
    ending = (
        f"{len(answer.token_ids)} tokens{speed}, seed {answer.seed}, {_ENDINGS[answer.done.finish_reason]}"
    )
    typer.secho("\n".join(f"-- {plain(line)}" for line in (ending, *answer.notes)) + "\n", dim=True)


COMMANDS = {"compare": compare}
