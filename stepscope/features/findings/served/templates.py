"""Whether a server gives its model the checkpoint's prompt. Only its template's effects can be seen."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from os.path import commonprefix

from engines.events import Generate
from stepscope.features.findings.copies import CAUSES, CannotTell, need
from stepscope.features.findings.finding import counted
from stepscope.features.findings.reading import Reading
from stepscope.features.findings.series import Copy
from stepscope.features.findings.served import prompts
from stepscope.features.findings.served.fit import SAME, Fit
from stepscope.features.findings.served.probes import AskServer, Ids
from stepscope.features.findings.served.transcript import Exchange, exchanges, lines

OTHER_SYSTEM = "You answer questions about trains, boats and bicycles."
CLEARLY_BETTER = 3  # times nearer


@dataclass(frozen=True)
class Prompting:
    """What is wrong with the server's prompts, and the exchanges by which its weights can be judged all the same."""

    reasons: dict[str, str]
    heard: Sequence[Exchange]  # none, if there is no way round its template


def examine(reading: Reading, pair: Copy, heard: Sequence[Exchange]) -> Prompting:
    distance = _distance(reading, pair, heard)
    extras = Counter(one.extra_tokens for one in heard if one.extra_tokens is not None)
    extra, times = extras.most_common(1)[0] if extras else (0, 0)
    is_steady = 2 * times > extras.total()
    # Some servers leave out of their count what they had cached, and some only estimate it.
    is_miscounted = (extra < 0 and 0 in extras) or not is_steady
    if extra and not is_miscounted:
        return _with_extra_tokens(reading, pair, heard, extra, distance)
    if is_steady and not extra and len(extras) > 1:
        return Prompting({"tokenizer": CAUSES["tokenizer"]}, [one for one in heard if not one.extra_tokens])
    if distance > SAME:  # another template may be just as long
        direct = _sent_as_ids(reading, pair, heard)
        changed = [new for old, new in zip(heard, direct, strict=False) if old.served.text != new.served.text]
        if 4 * len(changed) > len(heard) and _distance(reading, pair, direct) < distance / CLEARLY_BETTER:
            return Prompting({"template": CAUSES["template"]}, direct)
    return Prompting({}, heard)


def _distance(reading: Reading, pair: Copy, heard: Sequence[Exchange]) -> float:
    lined_up = lines(reading, pair, heard)
    return Fit(lined_up, [line.expected for line in lined_up]).distance


def _with_extra_tokens(
    reading: Reading, pair: Copy, heard: Sequence[Exchange], extra: int, distance: float
) -> Prompting:
    """Name what makes each prompt longer on the server by so many tokens, or shorter."""
    if abs(extra) == 1:
        changed = [_with_prompt(one, _with_first_token(one.own.prompt_ids, extra)) for one in heard]
        if _distance(reading, pair, changed) < distance / CLEARLY_BETTER:
            fault = "twice" if extra > 0 else "not at all"
            return Prompting(
                {"template": f"it gives the model the prompt’s first token (BOS) {fault}"}, changed
            )
    size = f"{counted(abs(extra), 'token')} {'longer' if extra > 0 else 'shorter'}"
    if pair.original.entry.kind == "completer":
        fault = "it gives the model another prompt than the text that it is sent"
    elif -extra >= _template_tokens(heard) - 1:
        fault = "it applies no chat template"
    else:
        fault = _system_fault(reading, pair, heard[0]) or CAUSES["template"]
    return Prompting(
        {"template": f"{fault}, which makes each prompt {size}"}, _sent_as_ids(reading, pair, heard)
    )


def _with_first_token(ids: Ids, extra: int) -> Ids:
    return (ids[0], *ids) if extra > 0 else ids[1:] or ids


def _with_prompt(exchange: Exchange, prompt_ids: Ids) -> Exchange:
    return replace(exchange, own=replace(exchange.own, prompt_ids=prompt_ids))


def _template_tokens(heard: Sequence[Exchange]) -> int:
    """Count the tokens that all the prompts begin and end with."""
    forwards = [one.own.prompt_ids for one in heard]
    return len(commonprefix(forwards)) + len(commonprefix([ids[::-1] for ids in forwards]))


def _system_fault(reading: Reading, pair: Copy, usual: Exchange) -> str:
    """Ask again with a system prompt of ours, to see whether the difference lies in that turn."""
    question = prompts.question(pair.original.entry, usual.prompt, system=OTHER_SYSTEM, max_tokens=1)
    try:
        (other,) = exchanges(reading, pair, {usual.prompt: question})
    except CannotTell as reason:
        if not str(reason):
            raise
        return ""  # not every template takes one
    if other.extra_tokens == 0:
        return "its default system prompt is not the checkpoint’s"
    is_ignored = other.served.prompt_tokens == usual.served.prompt_tokens
    if is_ignored and pair.original.entry.system and other.extra_tokens != usual.extra_tokens:
        return "it leaves out the system prompt that it is sent"
    return ""


def _sent_as_ids(reading: Reading, pair: Copy, heard: Sequence[Exchange]) -> list[Exchange]:
    """Send the checkpoint's own token ids to /v1/completions, past the template. Not every server takes them."""
    requests = [
        AskServer(Generate("", one.question.sampling, prompt_ids=one.own.prompt_ids)) for one in heard
    ]
    if pair.copy.refusal(requests):
        return []
    direct = [
        replace(one, served=served)
        for one, served in zip(heard, need(reading, pair.copy, requests), strict=True)
    ]
    return [] if any(one.extra_tokens for one in direct) else direct
