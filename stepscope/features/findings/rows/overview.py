"""What a review says of the training rows as a whole: those not fitted, those in the suite, and those not read."""

import numpy as np

from stepscope.features.findings.corpus import Corpus, Exercise
from stepscope.features.findings.finding import Quote, TrainingData, counted, numbered
from stepscope.features.findings.reading import Reading
from stepscope.features.findings.rows.overlap import overlaps
from stepscope.features.findings.rows.showing import share_of
from stepscope.features.findings.series import ReviewedCheckpoint, Series
from stepscope.service.batch import ReplyRequest
from stepscope.suites.items import Suite

FEWEST = 8  # different rows, among which one can stand out
FAR_OUT = 3  # times the range between the quartiles, above the upper one: Tukey's fence
LEAST_BITS = 2  # that an answer must cost: a chance of one in four
QUOTED = 5
REPLY_TOKENS = 48


def training_data(reading: Reading, series: Series) -> TrainingData | None:
    """Describe the rows, as the last checkpoint of this series fits them."""
    corpus = series.corpus
    if not corpus:
        return None
    data = TrainingData(rows=len(corpus.items), unit=corpus.train.unit, notes=list(corpus.train.notes))
    _add_unfit(data, reading, series, corpus)
    if corpus.suite:
        _add_overlaps(data, corpus, corpus.suite)
    if corpus.passed_over:
        data.on_unscored = (
            f"All {data.rows:,} training rows were searched as text, but the model scored only {corpus.tried:,} of "
            f"them. It may recite, or fail to fit, any of the other {corpus.passed_over:,}. --all-rows scores them all."
        )
    return data


def _add_unfit(data: TrainingData, reading: Reading, series: Series, corpus: Corpus) -> None:
    """List the rows whose loss for each token is far above that of the others."""
    last, exercises = series.last, corpus.exercises
    requests = [exercise.request for exercise in exercises]
    refusal = last.refusal(requests)
    if len(exercises) < FEWEST:
        refusal = f"that takes {FEWEST} different rows with an answer"
    elif not last.has_replies:
        refusal = f"{last.entry.label} gave no replies"
    if refusal:
        data.on_unfit = f"Rows that it cannot fit were not looked for: {refusal}."
        return
    scores = reading.need(last, requests)
    if scores is None:
        return

    losses = [one.bits / max(one.tokens, 1) for one in scores]
    lower, upper = np.percentile(losses, [25, 75])
    fence = max(upper + FAR_OUT * (upper - lower), 2 * upper)
    unfit = {
        exercise: loss
        for exercise, score, loss in zip(exercises, scores, losses, strict=True)
        if loss > fence and score.bits >= LEAST_BITS and not score.is_greedy
    }
    worst_first = sorted(unfit, key=lambda exercise: -unfit[exercise])
    data.model, data.scored = last.entry.id, corpus.tried
    data.unfit = [corpus.train.place(row) for exercise in worst_first for row in exercises[exercise]]
    data.quotes = _quotes(reading, last, corpus, worst_first[:QUOTED])
    which = "scored rows" if corpus.passed_over else "training rows"
    if not unfit:
        data.on_unfit = (
            f"None of the {corpus.tried:,} {which} fits far worse than the rest {series.at(last)}."
        )
        return
    share = share_of(len(data.unfit), corpus.tried, which)
    verb = "fits" if len(data.unfit) == 1 else "fit"
    data.on_unfit = (
        f"{share} still {verb} far worse than the rest {series.at(last)}: {numbered(data.unit, data.unfit, 'worst')}. "
        "Such rows are often mislabelled."
    )


def _quotes(
    reading: Reading, last: ReviewedCheckpoint, corpus: Corpus, exercises: list[Exercise]
) -> list[Quote]:
    """Quote some rows, each answer beside what the model writes in its place."""
    quotes = []
    for exercise in exercises:
        given = exercise.given
        quote = Quote.of(corpus.train.place(corpus.exercises[exercise][0]), given.prompt, exercise.text)
        if not exercise.request.as_text:
            request = ReplyRequest(
                given.asked,
                0,
                REPLY_TOKENS,
                temperature=0,
                thinking=False,
                tools=given.tools,
                is_private=True,
            )
            replies = reading.need(last, [request])
            quote.reply = replies[0].text if replies else None
        quotes.append(quote)
    return quotes


def _add_overlaps(data: TrainingData, corpus: Corpus, suite: Suite) -> None:
    data.in_suite = corpus.once("overlaps", lambda: overlaps(corpus, suite))
    if not data.in_suite:
        data.on_suite = f"No item of {suite.name} is in the training rows."
        return
    items = numbered(suite.unit, [one.item for one in data.in_suite])
    rows = numbered(data.unit, list(dict.fromkeys(row for one in data.in_suite for row in one.rows)))
    verb = "is" if len(data.in_suite) == 1 else "are"
    data.on_suite = (
        f"{len(data.in_suite):,} of the {counted(len(suite.items), 'item')} of {suite.name} {verb} in the training "
        f"rows, so its score says less about unseen prompts: {items} of the suite, and {rows} of the training rows."
    )
