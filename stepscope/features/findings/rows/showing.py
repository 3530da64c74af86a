"""List on each finding the rows that show it, in the order of how much likelier training made their matching words."""

from collections.abc import Sequence

from stepscope.features.findings.corpus import Corpus, is_plain_text, size_of
from stepscope.features.findings.finding import Finding, InData, Quote, numbered
from stepscope.features.findings.reading import Reading
from stepscope.features.findings.rows import signs
from stepscope.features.findings.rows.signs import Match
from stepscope.features.findings.series import Series
from stepscope.service.batch import ScoreRequest

RANKED = 48  # different rows of one finding that the two checkpoints score
LOOSE_RANKED = 8  # of them, at least, that say it in other words
BUDGET = 40_000  # characters of those rows together
LONGEST = BUDGET // 10
CONTEXT = 400  # characters before the match, in a row of plain text
LEAST_GAIN = 1.0  # nats, below which a row that only resembles a phrase is not listed
QUOTED = 3
AROUND = 120  # characters on each side of a match that is quoted


def attach_rows(reading: Reading, series: Series, findings: Sequence[Finding]) -> None:
    """Fill in `rows` and `in_data`, for each of these findings that a row could show."""
    corpus = series.corpus
    if not corpus:
        return
    for finding in (part for one in findings for part in one.parts if part.rows is None):
        _attach(reading, series, corpus, finding)


def _attach(reading: Reading, series: Series, corpus: Corpus, finding: Finding) -> None:
    sought = finding.model_dump_json(include={"kinds", "phrase", "habit", "words", "counts", "evidence"})
    matches = corpus.once(("answers", sought), lambda: signs.matches_of(finding, corpus))
    if matches is None:
        return
    gains: dict[Match, float] = {}
    if matches:
        to_rank = corpus.once(("to rank", sought), lambda: _to_rank(corpus, matches or ()))
        gains, refusal = _gains(reading, series, finding, to_rank)
        matches = _ranked(matches, gains)
    prompts = corpus.once(("prompts", finding.phrase), lambda: signs.matches_in_prompts(finding, corpus))
    if matches:
        sentences = [_on_answers(corpus, finding, matches, bool(gains)), *_on_order(matches, gains, refusal)]
    elif prompts:
        sentences = ["No answer in the training rows shows this."]
    else:
        sentences = [f"No training row shows this, of {len(corpus.items):,} that were searched."]
    if len(prompts) > len(matches):
        sentences.append(_on_prompts(corpus, prompts))
    matches = matches or prompts
    finding.rows = [corpus.train.place(match.turn.row) for match in matches]
    finding.in_data = InData(
        summary=" ".join(sentences),
        of=len(corpus.items),
        unit=corpus.train.unit,
        gains=[round(gains[match], 2) for match in matches if match in gains],
        quotes=_quotes(corpus, matches),
    )


def _request(corpus: Corpus, match: Match) -> ScoreRequest | None:
    """Ask how likely the matching words are, after all that comes before them in their row."""
    item, turn = corpus.items[match.turn.row], match.turn
    start, end = match.span
    if is_plain_text(item):
        return ScoreRequest(turn.text[max(0, start - CONTEXT) : start], turn.text[start:end], as_text=True)
    if size_of(item) - len(turn.text) + end > LONGEST:
        return None
    asked = item.asked if turn.at is None else item.messages[: turn.at]
    whole = item.answer_turns[:1] if turn.at is None else item.messages[turn.at : turn.at + 1]
    if whole and whole[0].tool_calls:  # a template spells calls in its own way, so they are scored whole
        return ScoreRequest(asked, whole[0].content, tools=item.tools, calls=whole[0].tool_calls)
    return ScoreRequest(asked, turn.text[:end], tools=item.tools, ending=turn.text[start:end])


def _to_rank(corpus: Corpus, matches: Sequence[Match]) -> dict[Match, ScoreRequest]:
    """Choose the first matches, as many as there is time to score. Some are loose ones, which need the check."""
    loose = [match for match in matches if match.is_loose]
    chosen: dict[Match, ScoreRequest] = {}
    different: set[ScoreRequest] = set()
    spent = 0
    for match in (*loose[:LOOSE_RANKED], *matches):
        request = _request(corpus, match)
        if not request:
            continue
        if request not in different:
            spent += min(size_of(corpus.items[match.turn.row]), LONGEST)
            if len(different) == RANKED or spent > BUDGET:
                break
            different.add(request)
        chosen[match] = request
    return chosen


def _gains(
    reading: Reading, series: Series, finding: Finding, requests: dict[Match, ScoreRequest]
) -> tuple[dict[Match, float], str]:
    """Give by how many nats training made each match likelier, or else the reason why that cannot be told."""
    trained = next((one for one in series.checkpoints if one.entry.id == finding.shown_by), series.last)
    if trained is series.baseline:
        return {}, "there is no earlier checkpoint to compare with"
    asked = list(requests.values())
    before, after = reading.need(series.baseline, asked), reading.need(trained, asked)
    if before is None or after is None:
        return {}, series.baseline.refusal(asked) or trained.refusal(asked)
    gains = (new.logprob - old.logprob for old, new in zip(before, after, strict=True))
    return dict(zip(requests, gains, strict=True)), ""


def _ranked(matches: Sequence[Match], gains: dict[Match, float]) -> list[Match]:
    """Put the scored matches first. Drop a loose one that training did nothing for, and if most are such, all."""
    loose = [gain for match, gain in gains.items() if match.is_loose]
    is_loose_doubtful = len([gain for gain in loose if gain < LEAST_GAIN]) > len(loose) / 2
    scored = [match for match, gain in gains.items() if not match.is_loose or gain >= LEAST_GAIN]
    others = [one for one in matches if one not in gains and not (one.is_loose and is_loose_doubtful)]
    return sorted(scored, key=lambda match: (-gains[match], match.is_loose)) + others


def share_of(count: int, total: int, rows: str = "training rows") -> str:
    """Give words such as "All 36 training rows" or "40 of the 260 training rows (15%)"."""
    if count == total:
        return f"All {total:,} {rows}" if total > 1 else "The one training row"
    share = 100 * count / total
    percent = f"{min(share, 99):.0f}" if share >= 1 else f"{float(f'{share:.1g}'):f}".rstrip("0")
    return f"{count:,} of the {total:,} {rows} ({percent}%)"


def _numbers(corpus: Corpus, matches: Sequence[Match], order: str = "") -> str:
    return numbered(corpus.train.unit, [corpus.train.place(match.turn.row) for match in matches], order)


def _on_answers(corpus: Corpus, finding: Finding, matches: Sequence[Match], is_ranked: bool) -> str:
    verb, how = "show", "this"
    if finding.phrase:
        is_ending = all(match.is_at_end for match in matches)
        is_opening = all(match.is_at_start for match in matches)
        if is_ending != is_opening:
            verb, how = "end" if is_ending else "begin", "this way"
    if len(matches) == 1:
        verb += "s"
    numbers = _numbers(corpus, matches, "clearest" if is_ranked else "")
    sentence = f"{share_of(len(matches), len(corpus.items))} {verb} {how}: {numbers}."
    loose = len([match for match in matches if match.is_loose])
    if loose == len(matches):
        return f"{sentence} None has the very same words."
    if loose:
        return f"{sentence} In {loose:,} of them the words differ."
    return sentence


def _on_order(matches: Sequence[Match], gains: dict[Match, float], refusal: str) -> list[str]:
    scored = len([match for match in matches if match in gains])
    if scored == len(matches) or len(matches) == 1:
        return []
    if scored:
        return [f"Only the first {scored:,} were scored and ranked."]
    return [f"They are not ranked, since {refusal}." if refusal else "They are not ranked."]


def _on_prompts(corpus: Corpus, matches: Sequence[Match]) -> str:
    verb = "has" if len(matches) == 1 else "have"
    return (
        f"{share_of(len(matches), len(corpus.items))} {verb} it in a prompt or a system prompt, which some trainers "
        f"learn from too: {_numbers(corpus, matches)}."
    )


def _quotes(corpus: Corpus, matches: Sequence[Match]) -> list[Quote]:
    quotes = []
    for match in matches[:QUOTED]:
        item, turn = corpus.items[match.turn.row], match.turn
        start, end = max(0, match.span[0] - AROUND), match.span[1] + AROUND
        opening, closing = "…" if start else "", "…" if end < len(turn.text) else ""
        before = [] if is_plain_text(item) else item.messages[: turn.at]
        asked = next((one.content for one in reversed(before) if one.role == "user"), "")
        quotes.append(Quote.of(corpus.train.place(turn.row), asked, opening + turn.text[start:end] + closing))
    return quotes
