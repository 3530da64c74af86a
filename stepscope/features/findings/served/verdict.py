"""Compare a served copy with its checkpoint: its prompts first, then its weights, and then where it ends."""

from collections.abc import Sequence
from dataclasses import replace

from stepscope.features.findings.change import EVIDENCE
from stepscope.features.findings.copies import CannotTell, Likeness, need
from stepscope.features.findings.finding import Evidence, listed
from stepscope.features.findings.reading import Reading
from stepscope.features.findings.series import Copy
from stepscope.features.findings.served import prompts, templates
from stepscope.features.findings.served.endings import Endings
from stepscope.features.findings.served.fit import Fit
from stepscope.features.findings.served.probes import AskServer
from stepscope.features.findings.served.rivals import ROUNDED, Rivals
from stepscope.features.findings.served.transcript import ServedExchange, exchanges, lines

LEAST_TOKENS = 16  # of the server's that must be scored for a verdict on its weights
PENALTY = (
    "The server penalises tokens that have come before, although it was asked not to, so its replies differ more "
    "than its model does. In Ollama, `PARAMETER repeat_penalty 1` turns that off."
)
NO_WAY_ROUND = "Its weights cannot be checked until that is put right."


def compare(reading: Reading, pair: Copy) -> Likeness:
    heard = _ask(reading, pair, prompts.usual(pair.original.entry))
    prompting = templates.by_length(reading, pair, heard)
    if prompting:
        return _despite_its_prompts(reading, pair, heard, prompting)
    rivals = Rivals(reading, pair, lines(reading, pair, heard))
    prompting = None if rivals.is_explained else templates.by_going_round(reading, pair, heard)
    if prompting:
        return _despite_its_prompts(reading, pair, heard, prompting)

    if _may_be_settled(rivals):
        heard += _ask(reading, pair, prompts.parting(reading, pair, rivals.undecided[0]))
        rivals = Rivals(reading, pair, lines(reading, pair, heard))
    is_measured = len(rivals.ours.places) >= LEAST_TOKENS
    reasons = (rivals.other_weights() or rivals.unexplained()) if is_measured else {}
    if reasons and not rivals.is_explained and not rivals.ours.has_logprobs:
        _refuse_sampling(reading, pair, heard)
    if not reasons.keys() <= {"rounding"}:
        return _likeness(reasons, heard, rivals.ours)

    # It runs the checkpoint's weights, as far as is known.
    endings = _endings(reading, pair, heard) if pair.original.entry.kind == "chat" else None
    if endings and endings.fault:
        reasons = {"stop": endings.fault} | reasons
    if not reasons:
        tools_fault = templates.tools_fault(reading, pair, heard[0])
        reasons = {"template": tools_fault} if tools_fault else {}
    likeness = _likeness(reasons, heard, rivals.ours)
    if rivals.ours.is_penalised:
        likeness.details.insert(0, PENALTY)
    if not reasons:
        _refuse_doubt(pair, rivals, endings)
    if not reasons and rivals.twins:
        twins = listed([one.entry.label for one in rivals.twins])
        likeness.details.insert(0, f"It could as well be {twins}, whose probabilities are all but the same.")
    return likeness


def _refuse_doubt(pair: Copy, rivals: Rivals, endings: Endings | None) -> None:
    """Raise `CannotTell` unless finding no fault means that there is none."""
    label = pair.copy.entry.label
    if len(rivals.ours.places) < LEAST_TOKENS:
        raise CannotTell(f"too little of what {label} wrote could be scored")
    rivals.refuse_doubt()
    if endings and not endings.is_right:
        raise CannotTell(f"too few replies ended to tell whether {label} stops where it should")


def _ask(
    reading: Reading, pair: Copy, asked: Sequence[str], max_tokens: int = prompts.TOKENS
) -> list[ServedExchange]:
    entry = pair.original.entry
    return exchanges(
        reading, pair, {one: prompts.question(entry, one, max_tokens=max_tokens) for one in asked}
    )


def _may_be_settled(rivals: Rivals) -> bool:
    """Tell whether better prompts could change the verdict, as they can where training changed only one corner."""
    return rivals.ours.distance <= ROUNDED and bool(rivals.undecided) and not rivals.other_weights()


def _despite_its_prompts(
    reading: Reading, pair: Copy, heard: Sequence[ServedExchange], prompting: templates.Prompting
) -> Likeness:
    """Report a server whose prompts are wrong, and its weights too if they can be reached and are clearly others."""
    lined_up = lines(reading, pair, heard)
    likeness = _likeness(dict(prompting.reasons), heard, Fit(lined_up, [one.expected for one in lined_up]))
    direct = lines(reading, pair, prompting.heard) if prompting.heard else []
    if sum(len(line.choices) for line in direct) < LEAST_TOKENS:
        likeness.details.insert(0, NO_WAY_ROUND)
    else:
        likeness.reasons = Rivals(reading, pair, direct).other_weights() | likeness.reasons
    likeness.details.insert(0, f"The checkpoint’s own prompt is {heard[0].own.prompt!r}.")
    return likeness


def _refuse_sampling(reading: Reading, pair: Copy, heard: Sequence[ServedExchange]) -> None:
    """Ask again with another seed, since text that was sampled does not tell the likeliest token."""
    again = heard[: prompts.OF_EACH_SET]
    requests = [
        AskServer(replace(one.question, sampling=replace(one.question.sampling, seed=1))) for one in again
    ]
    replies = need(reading, pair.copy, requests)
    changed = [reply for one, reply in zip(again, replies, strict=True) if reply.text != one.served.text]
    if 4 * len(changed) >= 3 * len(again):
        raise CannotTell(f"{pair.copy.entry.label} gives no logprobs, and samples even at a temperature of 0")


def _endings(reading: Reading, pair: Copy, heard: Sequence[ServedExchange]) -> Endings:
    """See where the server ends, in longer replies if the usual ones do not show it."""
    usual = lines(reading, pair, heard)
    endings = Endings(usual)
    if endings.fault or endings.is_right:
        return endings
    longer = _ask(reading, pair, prompts.to_see_endings(pair.original.entry), prompts.LONG_TOKENS)
    return Endings([*usual, *lines(reading, pair, longer)])


def _likeness(reasons: dict[str, str], heard: Sequence[ServedExchange], fit: Fit) -> Likeness:
    differing = [one for one in heard if not one.is_same]
    counts: dict[str, float] = {"differ": len(differing), "of": len(heard), "tokens": len(fit.places)}
    figures = f"{len(differing)} of {len(heard)} replies differ"
    if fit.has_logprobs:
        counts["kl"] = fit.distance
        figures += f", and its KL on the same tokens is {fit.distance:.2g}"
    elif fit.places:
        counts["likeliest"] = fit.agreements
        figures += f", and {fit.agreements} of its {len(fit.places)} tokens are the checkpoint’s likeliest"
    differing.sort(key=lambda one: one.own.end_id is None)  # whole replies first
    evidence = [
        Evidence(
            prompt=one.prompt,
            before=one.own.text,
            after=one.served.text,
            settings={"max_tokens": one.question.sampling.max_tokens, "temperature": 0},
        )
        for one in differing[:EVIDENCE]
    ]
    asked = f"The server was asked on {heard[0].served.heard_at:%Y-%m-%d at %H:%M} UTC."
    return Likeness(reasons, figures, counts, evidence, [asked])
