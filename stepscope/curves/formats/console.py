"""Captured console output: any line that names a step and a loss, as nanoGPT, nanochat and llm.c print."""

import re
from dataclasses import replace

import numpy as np

from stepscope.curves import names
from stepscope.curves.lines import NUMBER, Field, scan, span
from stepscope.curves.series import Log, LogError
from stepscope.curves.table import Table, table_log
from stepscope.curves.text import whole_lines

WORTH_READING = re.compile(r"loss|bpb|acc|metric|ppl|perplexity", re.IGNORECASE)
COUNTER = re.compile(
    r"\b(?:(global[_ ]step)|(steps?|iter(?:ation|s|_num)?)|(epoch))\b['\"]?\s*+[:=#]?\s*+\[?\s*+"
    r"(?P<count>\d{1,3}(?:,\d{3})+(?![\d.])|\d+(?:\.\d+)?)(?:\s*/\s*[\d,]*\d)?",
    re.IGNORECASE,
)
HEADINGS = names.VALIDATION - {"test", "dev"}  # those two are as often a script's or a machine's name
WORD = r"[A-Za-z][\w/-]{0,60}"
# A name of up to three words, a number that is no clock time or ratio, and its unit.
PAIR = re.compile(
    rf"(?<![\w/-])({WORD}(?: {WORD}){{0,2}}?)['\"]?"
    rf"(?:\s*[:=]\s*|\s+)(?:tensor\()?((?>{NUMBER}))(?![:/,]\d)[a-zA-Z%]*"
)


def read(text: str) -> Log:
    text, notes = whole_lines(text)
    table = scan(text, _fields)
    if not names.x_candidates(table.parts):
        raise LogError(
            "no line has both a step and a loss. For a table, add a header row such as step,loss; "
            'for printed output, print lines such as "step 10 loss 2.5".'
        )
    notes += _place_lone_validation(table)
    log = table_log("console", table, notes)
    if any(series.name == "lrm" for series in log.series) and any(s.name == "loss" for s in log.series):
        return replace(log, notes=(*log.notes, "nanochat prints a training loss that is already smoothed."))
    return log


def _fields(line: str) -> list[Field]:
    if not WORTH_READING.search(line):
        return []
    counters = list(COUNTER.finditer(line))
    # Blanked, so that "step 10 loss 2.5" cannot be taken for a name or a value.
    rest = COUNTER.sub(lambda counter: "|" * len(counter[0]), line)
    pairs = list(PAIR.finditer(rest))
    if not any(WORTH_READING.search(pair[1]) for pair in pairs):
        return []
    if not counters:
        lone = (
            len(pairs) == 1
            and names.role_of(pairs[0][1]) == "val_loss"
            and not rest[: pairs[0].start()].strip()
        )
        return [Field(span(pairs[0], 1), span(pairs[0], 2))] if lone else []

    # In "[eval] step 10: loss 2.5" only the heading says that this is no training loss.
    before = names.words(rest[: pairs[0].start()])[-3:]
    heading = [word for word in before if word in HEADINGS and not names.TRAINING.intersection(before)]
    fields = [
        Field(
            span(pair, 1), span(pair, 2), f"{heading[0]} " if heading and not names.is_split(pair[1]) else ""
        )
        for pair in pairs
    ]
    steps = [counter for counter in counters if counter[1]] or [counter for counter in counters if counter[2]]
    fields += [Field("step", span(counter, "count")) for counter in steps[:1]]
    return fields + [Field("epoch", span(counter, "count")) for counter in counters if counter[3]]


def _place_lone_validation(table: Table) -> list[str]:
    """build-nanogpt and llm.c print a validation loss on a line of its own, just before the next step."""
    if "step" not in table.parts:
        return []
    rows, steps = table.get("step")
    counted = np.isfinite(table.dense("step")) | np.isfinite(table.dense("epoch"))
    notes = []
    for name in [name for name in table.parts if names.role_of(name) == "val_loss"]:
        lone = table.get(name)[0]
        if len(lone := lone[~counted[lone]]):
            table.add("step", lone, steps[np.searchsorted(rows, lone).clip(max=len(rows) - 1)])
            notes.append(f"{name} is printed without a step, so it is drawn at the next step printed.")
    return notes
