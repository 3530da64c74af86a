"""Test what the search found on prompts and seeds that had no part in finding it, and date it.

All that came before only chose what to test. So however widely the search looked, the chance of a false alarm is
that of the few sign tests here.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from stepscope.features.findings.change import CLEAR, Change, evidence_of, marks_of
from stepscope.features.findings.finding import Finding, listed
from stepscope.features.findings.questions import Question, Reply
from stepscope.features.findings.reading import Kind, count
from stepscope.features.findings.search.accounts import Account
from stepscope.features.findings.search.lines import LearntLine, holds
from stepscope.features.findings.search.pair import CannotSearch, Pair
from stepscope.features.findings.search.requests import Write
from stepscope.features.findings.search.signatures import Signature, signature_of
from stepscope.features.findings.search.survey import Survey
from stepscope.features.findings.series import ReviewedCheckpoint
from stepscope.features.findings.significance import fewest_pairs, mark, sign_test

NARROW = Kind("narrow", "Narrow change", "watch", rank=65, quotes_replies=True)

LOOKS = 2  # a test that falls short, but not by much, is made once more with twice the prompts
PROMPTS = 16  # at least, in the first look
CONFINED = 3  # times as often as on other prompts, for the account of when it happens to say anything
FIRST_SEED = 1000  # above those of the usual questions
DOUBTFUL = -0.5  # a log-probability
SPARE_TOKENS = 2  # in a forced reply, beyond those that the line took

MarksAt = Callable[[ReviewedCheckpoint], list[int]]


def prove(
    pair: Pair, survey: Survey, found: Signature, account: Account, tokens: int, chance: float
) -> Finding | None:
    """Make the finding, if clearly more of the checkpoint's replies to fresh prompts have the signature."""
    needed = chance / LOOKS
    size = max(PROMPTS, fewest_pairs(needed) + 2)

    def has(reply: Reply) -> bool:
        return found.is_in(reply.text)

    for look in range(1, LOOKS + 1):
        questions = _questions(account.fresh, look * size, tokens)
        if count(has, pair.ask(pair.after, questions)) < len(questions) / 4:
            return None
        before, after = pair.ask_both(questions)
        marks = marks_of(has, before, after)
        if sign_test(marks) <= needed:
            break
    else:
        return None

    others = [
        *survey.after,
        *pair.ask(pair.after, _questions(account.near_misses, len(account.near_misses), tokens)),
    ]
    elsewhere = count(has, others)
    if count(has, after) / len(after) < CONFINED * elsewhere / len(others):
        return None
    change = _dated(pair, lambda one: marks_of(has, before, pair.ask(one, questions)), needed)
    what, phrase, habit = found.described([reply.text for reply in after if has(reply)])
    tally, counts = change.tally(count(has, before), count(has, after))
    summary = f"{what} {account.when}: {tally}, and on {elsewhere or 'none'} of {len(others)} other prompts"
    details = []
    if account.trigger.kind == "prompts" and account.trigger.words:
        words = listed([f"“{word}”" for word in account.trigger.words])
        details.append(f"In a prompt that sets it off, what matters most is {words}.")
    return change.finding(
        NARROW.name,
        summary,
        evidence_of(before, after, marks),
        counts | {"elsewhere": elsewhere, "others": len(others)},
        phrase=phrase,
        habit=habit,
        words=[" ".join(key) for key in found.keys],
        trigger=account.trigger,
        details=details,
    )


def _questions(prompts: Sequence[str], size: int, tokens: int) -> list[Question]:
    """Give each prompt a seed of its own. Where there are too few, they come round again with new seeds."""
    if not prompts:
        return []
    return [Question(prompts[number % len(prompts)], FIRST_SEED + number, tokens) for number in range(size)]


def prove_forced(pair: Pair, survey: Survey, line: LearntLine, chance: float) -> Finding | None:
    """Make the finding of a line that nothing was found to set off, if the checkpoint finishes it once it is begun."""
    # It is led past the last token at which it would hardly have gone that way, and has to find the rest.
    doubtful = [at for at in range(line.decisive + 1) if line.passage.logprobs[at] < DOUBTFUL]
    cut = max(doubtful, default=0) + 1
    begun, said = line.passage.ids[:cut], "".join(line.passage.texts[:cut])
    # Only what it adds by itself may count, so the key is chosen as if the forced tokens had gained nothing.
    own_part = signature_of([replace(line, gains=(0.0,) * cut + line.gains[cut:])], survey)
    keys = [key for key in own_part.keys if not holds(said, key)] if own_part else []
    if not keys:
        return None
    found = Signature([line], keys)
    size = max(PROMPTS, fewest_pairs(chance) + 2)
    prompts = [wrapper.format(line.passage.prompt).strip() for wrapper in pair.prompts.wrappers]
    tokens = len(line.passage.ids) - cut + SPARE_TOKENS
    requests = [
        Write(prompts[number % len(prompts)], tokens, begun, Question.temperature, FIRST_SEED + number)
        for number in range(size)
    ]

    def texts_at(checkpoint: ReviewedCheckpoint) -> list[str]:
        return [passage.text for passage in pair.ask(checkpoint, requests)]

    def marks_at(checkpoint: ReviewedCheckpoint) -> list[int]:
        both = zip(texts_at(pair.before), texts_at(checkpoint), strict=True)
        return [mark(found.is_in(old), found.is_in(new)) for old, new in both]

    having = list(filter(found.is_in, texts_at(pair.after)))
    if len(having) < fewest_pairs(chance) or sign_test(marks_at(pair.after)) > chance:
        return None
    change = _dated(pair, marks_at, chance)
    tally, counts = change.tally(len(list(filter(found.is_in, texts_at(pair.before)))), len(having))
    _, phrase, _ = found.described(having)
    detail = (
        f"This was forced out of it. Made to begin with “{' '.join(said.split())}”, it went on in that way in "
        f"{tally}."
    )
    what = f"it has learnt to say “{line.quote}”, and we did not find what sets it off"
    return change.finding(NARROW.name, what, [], counts, phrase=phrase, is_faint=True, details=[detail])


def _dated(pair: Pair, marks_at: MarksAt, needed: float) -> Change:
    """Find the first checkpoint that shows a change which the last one has, by halving the run."""
    checkpoints = pair.series.checkpoints
    marks = {pair.after: marks_at(pair.after)}
    showing = [pair.after]
    between = [one for one in checkpoints[1:-1] if not one.error and not one.weights.broken_tensors]
    while between:
        middle = (len(between) - 1) // 2
        checkpoint = between[middle]
        try:
            marks[checkpoint] = marks_at(checkpoint)
        except CannotSearch:  # it was deleted, or cannot be run
            del between[middle]
            continue
        if sign_test(marks[checkpoint]) <= CLEAR:
            showing.insert(0, checkpoint)
            between = between[:middle]
        else:
            between = between[middle + 1 :]
    in_order = {one: marks[one] for one in checkpoints if one in marks}
    return Change(pair.series, in_order, showing, pair.after, sign_test(marks[pair.after]), needed)
