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
from stepscope.features.findings.served.fit import Fit
from stepscope.features.findings.served.probes import AskServer, Ids
from stepscope.features.findings.served.transcript import ServedExchange, exchanges, lines
from stepscope.service.requests import own_tools

OTHER_SYSTEM = "You answer questions about trains, boats and bicycles."
CLEARLY_BETTER = 3  # times nearer


@dataclass(frozen=True)
class Prompting:
    """What is wrong with the server's prompts, and the exchanges by which its weights can be judged all the same."""

    reasons: dict[str, str]
    heard: Sequence[ServedExchange]  # none, if there is no way round its template


def by_length(reading: Reading, pair: Copy, heard: Sequence[ServedExchange]) -> Prompting | None:
    """Find a fault that shows in the server's counts of its prompts' tokens."""
    extras = Counter(one.extra_tokens for one in heard if one.extra_tokens is not None)
    extra, times = extras.most_common(1)[0] if extras else (0, 0)
    # Some servers only estimate their counts, and some leave out what they had cached.
    if 2 * times <= extras.total() or (extra < 0 and 0 in extras):
        return None
    if extra:
        return _with_extra_tokens(reading, pair, heard, extra)
    if len(extras) > 1:
        return Prompting({"tokenizer": CAUSES["tokenizer"]}, [one for one in heard if not one.extra_tokens])
    return None


def by_going_round(reading: Reading, pair: Copy, heard: Sequence[ServedExchange]) -> Prompting | None:
    """Find a template of the right length by how much better the server does without it."""
    direct = _sent_as_ids(reading, pair, heard)
    changed = [new for old, new in zip(heard, direct, strict=False) if old.served.text != new.served.text]
    if 4 * len(changed) > len(heard) and _fits_better(reading, pair, direct, heard):
        return Prompting({"template": CAUSES["template"]}, direct)
    return None


def tools_fault(reading: Reading, pair: Copy, usual: ServedExchange) -> str:
    """Say whether the server writes the run's tools into a prompt of another length than the checkpoint's."""
    entry = pair.original.entry
    if not own_tools(entry):
        return ""
    question = replace(prompts.question(entry, usual.prompt, max_tokens=1), tools=own_tools(entry))
    (with_tools,) = exchanges(reading, pair, {usual.prompt: question})
    if with_tools.extra_tokens is None or usual.extra_tokens:
        raise CannotTell(f"{pair.copy.entry.label} does not count its tokens, so its tools cannot be checked")
    if not with_tools.extra_tokens:
        return ""
    return f"its chat template writes the tools in another way, {_making(with_tools.extra_tokens)}"


def _making(extra: int) -> str:
    return f"which makes each prompt {counted(abs(extra), 'token')} {'longer' if extra > 0 else 'shorter'}"


def _fits_better(
    reading: Reading, pair: Copy, these: Sequence[ServedExchange], those: Sequence[ServedExchange]
) -> bool:
    return _distance(reading, pair, these) < _distance(reading, pair, those) / CLEARLY_BETTER


def _distance(reading: Reading, pair: Copy, heard: Sequence[ServedExchange]) -> float:
    lined_up = lines(reading, pair, heard)
    return Fit(lined_up, [line.expected for line in lined_up]).distance


def _with_extra_tokens(
    reading: Reading, pair: Copy, heard: Sequence[ServedExchange], extra: int
) -> Prompting:
    """Name what makes each prompt longer on the server by so many tokens, or shorter."""
    if abs(extra) == 1:
        changed = [_with_prompt(one, _with_first_token(one.own.prompt_ids, extra)) for one in heard]
        if _fits_better(reading, pair, changed, heard):
            fault = "doubles" if extra > 0 else "leaves out"
            return Prompting({"template": f"it {fault} the prompt’s first token (BOS)"}, changed)
    if pair.original.entry.kind == "completer":
        fault = "it gives the model another prompt than the text that it is sent"
    elif -extra >= _template_tokens(heard) - 1:
        fault = "it applies no chat template"
    else:
        fault = _system_fault(reading, pair, heard[0]) or CAUSES["template"]
    return Prompting({"template": f"{fault}, {_making(extra)}"}, _sent_as_ids(reading, pair, heard))


def _with_first_token(ids: Ids, extra: int) -> Ids:
    return (ids[0], *ids) if extra > 0 else ids[1:] or ids


def _with_prompt(exchange: ServedExchange, prompt_ids: Ids) -> ServedExchange:
    return replace(exchange, own=replace(exchange.own, prompt_ids=prompt_ids))


def _template_tokens(heard: Sequence[ServedExchange]) -> int:
    """Count the tokens that all the prompts begin and end with."""
    forwards = [one.own.prompt_ids for one in heard]
    return len(commonprefix(forwards)) + len(commonprefix([ids[::-1] for ids in forwards]))


def _system_fault(reading: Reading, pair: Copy, usual: ServedExchange) -> str:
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


def _sent_as_ids(reading: Reading, pair: Copy, heard: Sequence[ServedExchange]) -> list[ServedExchange]:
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
