"""Printed lines: llm.c's main.log, build-nanogpt's log.txt, and any console output that names a step and a loss.

Lines that differ only in their digits have their numbers in the same places, so each layout is searched once.
"""

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from stepscope.curves import names
from stepscope.curves.series import Log, LogError, Role
from stepscope.curves.table import Table, log_with_roles, table_log
from stepscope.curves.text import blocks, skipped, whole_lines

NUMBER = (
    r"[-+]?(?:(?:\d{1,3}(?:,\d{3})+(?![\d.])|\d+(?:\.\d+)?|\.\d+)(?:[eE][-+]?\d+)?|(?ai:nan|inf(?:inity)?)\b)"
)
LONGEST_LINE = 4000  # longer ones are samples or dumps of settings
ZEROS = bytes.maketrans(b"123456789", b"000000000")
LLMC_STEP = re.compile(r"\s*[sS]:\s*(\d+)(?=\s)")
LLMC_PAIR = re.compile(rf"\s([A-Za-z]\w*):\s*({NUMBER})(?!\S)")
BUILD_NANOGPT_LINE = re.compile(rf"\s*(\d+)\s+([A-Za-z][\w/]*)\s+({NUMBER})\s*")
WORTH_READING = re.compile(r"loss|reward|bpb|acc|metric|ppl|perplexity", re.IGNORECASE)
COUNTER = re.compile(
    r"(?<![\w/])(?:\w+/)?(?:(global[_ ]step)|(steps?|iter(?:ation|s|_num)?)|(epoch))\b['\"]?\s*+[:=#]?\s*+\[?\s*+"
    r"(?P<count>\d{1,3}(?:,\d{3})+(?![\d.])|\d+(?:\.\d+)?)(?:\s*/\s*[\d,]*\d)?",
    re.IGNORECASE,
)
# "(10/30)" or "[10/30]" straight after the epoch: which of its batches this is.
WITHIN_EPOCH = re.compile(r"\]?\s*[,|]?\s*(?:[Bb]atch:?\s*)?[(\[]?\s*(\d+)\s*/\s*(\d+)\s*[)\]]?(?![\d/.])")
# torchtune's bar is described as "epoch|step|Loss: 3.9". Its own count starts again with each epoch.
TORCHTUNE_BAR = re.compile(rf"(?<!\S)\d+\|(\d+)\|Loss: ({NUMBER})")
DRAWN_AGAIN = re.compile(r"(?m)^(\d+\|\d+\|Loss: [^:\n]+:).*(?=\n+\1)")
LONE = "\0"  # marks a name on a line with no counter
_NO_ROWS = np.empty(0, np.int64)
BATCH, BATCHES, HEADING = "batch of the epoch", "batches in an epoch", "epoch in a heading"
HEADINGS = names.VALIDATION - {"test", "dev"}  # those two are as often a script's or a machine's name
WORD = r"[A-Za-z][\w/-]{0,60}"
# A name of up to three words, a number that is no clock time or ratio, and its unit.
PAIR = re.compile(
    rf"(?<![\w/-])({WORD}(?: {WORD}){{0,2}}?)['\"]?"
    rf"(?:\s*[:=]\s*|\s+)(?:tensor\()?((?>{NUMBER}))(?![:/,]\d)[a-zA-Z%]*"
)


class Field(NamedTuple):
    name: str | slice  # a slice where the line spells it, since a name may hold digits too
    value: slice
    prefix: str = ""


def span(match: re.Match[str], group: int | str) -> slice:
    return slice(*match.span(group))


def scan(text: str, fields_of: Callable[[str], list[Field]]) -> Table:
    """Read each line's fields into the row of its number, from 0. `fields_of` gets a line with its digits as 0."""
    table, first_row = Table(), 0
    fields_of = lru_cache(maxsize=1 << 16)(fields_of)
    for block in blocks(text):
        lines = block.split("\n")
        by_layout = defaultdict(list)
        for index, layout in enumerate(block.encode().translate(ZEROS).decode().split("\n")):
            by_layout[layout].append(index)
        found: dict[str, tuple[list[int], list[float]]] = defaultdict(lambda: ([], []))
        for layout, indices in by_layout.items():
            for field in fields_of(layout) if len(layout) <= LONGEST_LINE else []:
                for name, named in _by_name(field, layout, lines, indices).items():
                    rows, values = found[field.prefix + name]
                    rows += named
                    if "," in layout[field.value]:
                        values += [float(lines[index][field.value].replace(",", "")) for index in named]
                    else:
                        where = field.value
                        values += [float(lines[index][where]) for index in named]
        for name, (rows, values) in found.items():
            table.add(name, np.add(rows, first_row), values)
        first_row += len(lines)
    return table


def _by_name(field: Field, layout: str, lines: list[str], indices: list[int]) -> dict[str, list[int]]:
    name = field.name if isinstance(field.name, str) else layout[field.name]
    if isinstance(field.name, str) or "0" not in name:
        return {name: indices}
    spellings = defaultdict(list)  # top1 and top5 share a layout
    for index in indices:
        spellings[lines[index][field.name]].append(index)
    return spellings


def _read_steps(
    format: str, text: str, fields_of: Callable[[str], list[Field]], roles: dict[str, Role]
) -> Log:
    """Read a format in which every line has a step. Lines after the first step that give none get a note."""
    text, notes = whole_lines(text, fixed_digits=True)
    table = scan(text, fields_of)
    if "step" in table.parts:
        read, lines = np.isfinite(table.dense("step")), text.split("\n")
        doubtful = [*np.flatnonzero(~read).tolist(), *range(len(read), len(lines))]
        first = int(read.argmax())
        notes += skipped([row + 1 for row in doubtful if row > first and lines[row].strip()])
    return log_with_roles(format, table, roles, notes)


def is_llmc(lines: list[str]) -> bool:
    return sum(bool(_llmc_fields(line)) for line in lines) >= len(lines) / 3


def read_llmc(text: str) -> Log:
    return _read_steps("llmc", text, _llmc_fields, {"trl": "train_loss", "tel": "val_loss"})


def _llmc_fields(line: str) -> list[Field]:
    step = LLMC_STEP.match(line)
    if step is None:
        return []
    pairs = [Field(span(pair, 1), span(pair, 2)) for pair in LLMC_PAIR.finditer(line, step.end())]
    return [Field("step", span(step, 1)), *pairs] if pairs else []


def is_build_nanogpt(lines: list[str]) -> bool:
    kinds = [found[2].lower() for found in map(BUILD_NANOGPT_LINE.fullmatch, lines) if found]
    return len(kinds) >= len(lines) / 3 and any(kind in ("train", "val") or "loss" in kind for kind in kinds)


def read_build_nanogpt(text: str) -> Log:
    return _read_steps("build_nanogpt", text, _nanogpt_fields, {"train": "train_loss", "val": "val_loss"})


def _nanogpt_fields(line: str) -> list[Field]:
    found = BUILD_NANOGPT_LINE.fullmatch(line)
    return [Field("step", span(found, 1)), Field(span(found, 2), span(found, 3))] if found else []


def read_console(text: str) -> Log:
    text, notes = whole_lines(text)
    if "|Loss: " in text:  # a bar that is drawn twice at one step is no resumed run
        text = DRAWN_AGAIN.sub("", text)
    table = scan(text, _fields)
    _count_by_epochs(table)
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
    bar = TORCHTUNE_BAR.search(line)
    if bar:
        return [Field("step", span(bar, 1)), Field("loss", span(bar, 2))]
    if not WORTH_READING.search(line):
        heading = COUNTER.fullmatch(line.strip(" =-*#:")) if len(line) < 80 else None
        return [Field(HEADING, span(next(COUNTER.finditer(line)), "count"))] if heading and heading[3] else []
    counters = list(COUNTER.finditer(line))
    # Blanked, so that "step 10 loss 2.5" cannot be taken for a name or a value.
    rest = COUNTER.sub(lambda counter: "|" * len(counter[0]), line)
    pairs = list(PAIR.finditer(rest))
    if not any(WORTH_READING.search(pair[1]) for pair in pairs):
        return []
    if not counters:
        if re.search(r"\w = [\d.]+\s*$", line) and line[0].isspace():  # a script that prints its own source
            return []
        return [Field(span(pair, 1), span(pair, 2), LONE) for pair in pairs]

    # In "[eval] step 10: loss 2.5" only the heading says that this is no training loss.
    first = next(pair for pair in pairs if WORTH_READING.search(pair[1]))
    before = names.words(rest[: min(first.start(), max(counters[0].start(), pairs[0].start()))])[-3:]
    split = [word for word in before if word in HEADINGS and not names.TRAINING.intersection(before)]
    fields = [
        Field(span(pair, 1), span(pair, 2), f"{split[0]} " if split and not names.is_split(pair[1]) else "")
        for pair in pairs
    ]
    kinds = {_kind(counter): counter for counter in reversed(counters)}
    fields += [Field(kind, span(counter, "count")) for kind, counter in kinds.items()]
    batch = WITHIN_EPOCH.match(line, kinds["epoch"].end()) if kinds.keys() == {"epoch"} else None
    if batch:
        fields = [field for field in fields if not batch.start() <= field.value.start < batch.end()]
        fields += [Field(BATCH, span(batch, 1)), Field(BATCHES, span(batch, 2))]
    return fields


def _kind(counter: re.Match[str]) -> str:
    if counter[1]:
        return "global_step"
    return "epoch" if counter[3] else counter[2][:4].lower()


def _count_by_epochs(table: Table) -> None:
    """Give lines with no counter their heading's epoch, and turn a batch within its epoch into a step."""
    marked = [name for name in table.parts if name.startswith(LONE)]
    lone = {name.removeprefix(LONE): table.parts.pop(name) for name in marked}
    heading_rows, headings = table.get(HEADING) if HEADING in table.parts else (_NO_ROWS, np.empty(0))
    is_counted = bool(table.losses())
    if BATCH in table.parts:
        (rows, batch), (_, batches) = table.get(BATCH), table.get(BATCHES)
        epochs = table.dense("epoch")
        origin = min(1, np.nanmin(epochs))
        table.add("step", rows, (epochs[rows] - origin) * batches + batch)
        # Lines about a whole epoch
        ended = np.setdiff1d(np.flatnonzero(np.isfinite(epochs)), table.get("step")[0])
        table.add("step", ended, (epochs[ended] - origin + 1) * batches.max())
    for name in (BATCH, BATCHES, HEADING):
        table.parts.pop(name, None)
    lone_rows = np.concatenate([_NO_ROWS, *(rows for parts in lone.values() for rows, _ in parts)])
    if len(headings) and not is_counted:
        rows = np.unique(lone_rows[lone_rows > heading_rows[0]])
        under = np.searchsorted(heading_rows, rows) - 1
        table.add("epoch", rows, headings[under])
        for name, parts in lone.items():  # a progress bar prints an epoch many times, and the last counts
            table.parts[name] = parts
            at, values = table.get(name)
            epoch = np.searchsorted(heading_rows, at)
            is_last = np.append(np.diff(epoch) > 0, True) & (epoch > 0)
            table.parts[name] = [(at[is_last], values[is_last])]
        return
    # Otherwise only a validation loss on a line of its own is read, and only if it is never printed with a step.
    rows, counts = np.unique(lone_rows, return_counts=True)
    for name, parts in lone.items():
        if names.role_of(name) == "val_loss" and name not in table.parts and len(names.words(name)) < 4:
            for at, values in parts:
                alone = np.isin(at, rows[counts == 1])
                table.add(name, at[alone], values[alone])


def _place_lone_validation(table: Table) -> list[str]:
    """Give a validation loss on a line of its own the next step, which is where build-nanogpt and llm.c mean it."""
    counters = names.x_candidates(table.parts)
    if names.key(counters[0]) not in names.STEPS:
        return []
    rows, steps = table.get(counters[0])
    counted = np.logical_or.reduce([np.isfinite(table.dense(name)) for name in counters])
    notes = []
    for name in [name for name in table.parts if names.role_of(name) == "val_loss"]:
        lone = table.get(name)[0]
        lone = lone[~counted[lone]]
        if len(lone):
            table.add(counters[0], lone, steps[np.searchsorted(rows, lone).clip(max=len(rows) - 1)])
            notes.append(f"{name} is printed without a step, so it is drawn at the next step printed.")
    return notes
