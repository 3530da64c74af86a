"""`stepscope score`: how likely one model finds each token of a text."""

import math
import sys
from pathlib import Path
from typing import Annotated

import typer

from engines.errors import UserError
from engines.io.files import decode
from stepscope.interface import flags
from stepscope.interface.terminal import follow, plain, print_json
from stepscope.service import Answer, Service, Settings
from stepscope.service.requests import MAX_SCORED_CHARACTERS


def _read_text(path: Path) -> str:
    limit = 4 * MAX_SCORED_CHARACTERS
    try:
        with sys.stdin.buffer if str(path) == "-" else path.open("rb") as file:
            data = file.read(limit + 1)
        if len(data) > limit:
            raise UserError(f"{path} has more than {MAX_SCORED_CHARACTERS:,} characters. Score it in parts.")
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Check --text-file.") from None
    text = decode(data)
    if text is None:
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
    text = _read_text(text_file)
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


COMMANDS = {"score": score}
