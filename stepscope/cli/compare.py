"""The commands that run models: `compare` and `score`."""

import math
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from engines.errors import UserError
from engines.events import Sampling
from engines.io.files import decode
from stepscope.interface import flags
from stepscope.interface.terminal import follow, plain, print_json
from stepscope.python.run import Run
from stepscope.service import Answer, Service, Settings
from stepscope.service.requests import MAX_SCORED_CHARACTERS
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
    with Run(settings) as run:
        answers = run.compare(prompt, models, system=system, seed=seed, since=since, strict=False, **sampling)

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


def read_text(path: Path) -> str:
    limit = 4 * MAX_SCORED_CHARACTERS
    try:
        with sys.stdin.buffer if str(path) == "-" else path.open("rb") as file:
            data = file.read(limit + 1)
        if len(data) > limit:
            raise UserError(f"{path} has more than {MAX_SCORED_CHARACTERS:,} characters. Score it in parts.")
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Check --text-file.") from None
    if (text := decode(data)) is None:
        raise UserError(f"{path} is not a text file. Save it as UTF-8.")
    return text


@flags.with_settings(*flags.TO_RUN_MODELS)
def score(
    settings: Settings,
    model: flags.Model,
    text_file: Annotated[Path, typer.Option(help="The text to score; - for standard input.")],
    as_json: flags.AsJson = False,
) -> None:
    """Measure how likely a model finds each token of a text."""
    text = read_text(text_file)
    answer = Answer(model)
    with Service(settings) as service:
        follow(service.score(service.add(model, single=True)[0].id, text), [answer])
    if not (answer.scored and answer.ready):
        raise UserError(answer.error)

    scored = answer.scored
    loss = -math.fsum(scored.logprobs) / len(scored.logprobs)
    perplexity = math.exp(min(loss, 700))  # the most that a float holds
    if as_json:
        figures = {
            "token_ids": scored.token_ids,
            "logprobs": scored.logprobs,
            "loss": loss,
            "perplexity": perplexity,
        }
        print_json({"model": model, **figures, **answer.engine_json()})
    else:
        print(f"{plain(model)} ({answer.ready.runtime}, {answer.ready.precision})")
        print(f"{len(scored.token_ids)} tokens, loss {loss:.4f}, perplexity {perplexity:.2f}")
        for note in answer.notes:
            print(plain(note))


COMMANDS = {"compare": compare, "score": score}
