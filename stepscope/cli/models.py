"""The commands that run models: `compare` and `score`."""

import codecs
import math
import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from engines.errors import UserError
from engines.events import Sampling
from stepscope.cli import options as flags
from stepscope.cli.terminal import follow, plain, print_json
from stepscope.service import Answer, Service, make_ask, new_seed
from stepscope.service.requests import MAX_SCORED_CHARACTERS

_MODEL_HELP = "A registry id, a local file or folder, hf://owner/repo[@revision][/path], or a GGUF's URL."
_ENDINGS = {"stop": "it finished", "length": "reached --max-tokens", "cancelled": "cancelled"}


def compare(
    models: Annotated[list[str], typer.Argument(metavar="MODEL...", help=_MODEL_HELP)],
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
    precision: flags.Precision = None,
    option: flags.Options = None,
    registry: flags.Registry = None,
    max_resident: flags.MaxResident = None,
    ram: flags.Ram = None,
    disk: flags.Disk = None,
    threads: flags.Threads = None,
    device: flags.Device = "auto",
    as_json: flags.AsJson = False,
) -> None:
    """Run one prompt through several models, with shared randomness."""
    sampling = {
        "max_tokens": max_tokens,
        "temperature": temperature,
        "seed": seed,
        "top_k": top_k,
        "top_p": top_p,
    }
    sampling |= {"repetition_penalty": repetition_penalty}
    settings = flags.settings(
        precision=precision,
        options=option,
        registry=registry,
        max_resident=max_resident,
        ram=ram,
        disk=disk,
        threads=threads,
        device=device,
    )
    drawn = new_seed()
    with Service(settings) as service:
        ids = [service.catalog.add(model).id for model in models]
        asks = [
            replace(
                make_ask(model, prompt, {**sampling, "stop": stop}, seed=drawn, system=system), by_owner=True
            )
            for model in ids
        ]
        answers = [Answer(model, ask.sampling.seed) for model, ask in zip(models, asks, strict=True)]
        follow(service.compare(asks), answers)

    if as_json:
        print_json({"results": [answer.to_json() for answer in answers]})
    else:
        for answer in answers:
            _print_reply(answer)
    if errors := [f"{answer.model}: {answer.error}" for answer in answers if answer.error]:
        raise UserError(" ".join(errors))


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
    """A text file as editors save it: a byte-order mark is no part of the text, and line ends are newlines."""
    limit = 4 * MAX_SCORED_CHARACTERS
    try:
        with sys.stdin.buffer if str(path) == "-" else path.open("rb") as file:
            data = file.read(limit + 1)
        if len(data) > limit:
            raise UserError(f"{path} has more than {MAX_SCORED_CHARACTERS:,} characters. Score it in parts.")
        utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        return data.decode("utf-16" if utf16 else "utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Check --text-file.") from None
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text (at byte {error.start}). Save it as UTF-8.") from None


def score(
    model: Annotated[str, typer.Argument(metavar="MODEL", help=_MODEL_HELP)],
    text_file: Annotated[Path, typer.Option(help="The text to score; - for standard input.")],
    precision: flags.Precision = None,
    option: flags.Options = None,
    registry: flags.Registry = None,
    ram: flags.Ram = None,
    disk: flags.Disk = None,
    threads: flags.Threads = None,
    device: flags.Device = "auto",
    as_json: flags.AsJson = False,
) -> None:
    """Measure how likely a model finds each token of a text."""
    text = read_text(text_file)
    settings = flags.settings(
        precision=precision,
        options=option,
        registry=registry,
        ram=ram,
        disk=disk,
        threads=threads,
        device=device,
    )
    answer = Answer(model)
    with Service(settings) as service:
        follow(service.score(service.catalog.add(model).id, text), [answer])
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
