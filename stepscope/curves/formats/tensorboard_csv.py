"""TensorBoard's download of one chart: Wall time, Step and Value, with the metric only in the file's name."""

import re
from dataclasses import replace

from stepscope.curves import names
from stepscope.curves.assemble import assemble
from stepscope.curves.series import Log
from stepscope.curves.table import LABELS, Table, columns

FILE_NAME = re.compile(r"run[-_](?P<run>.*?)[-_]tag[-_](?P<tag>.+)", re.IGNORECASE)


def recognises(titles: list[str]) -> bool:
    keys = {names.key(title) for title in titles if title}
    return keys == {"step", "value"} or (keys >= {"walltime", "step", "value"} and not keys & LABELS)


def read(table: Table, file_name: str, notes: list[str]) -> Log:
    stem = re.sub(r"( ?\(\d+\))?\.\w+(\.gz)?$", "", file_name)  # a browser numbers repeated downloads
    named = FILE_NAME.search(stem)
    name = metric = named["tag"] if named else stem
    if named and set(names.words(named["run"])[-1:]) & names.VALIDATION - {"test", "dev"}:
        metric = name if names.is_split(name) else f"validation {name}"  # Keras logs it as a run of its own
    if not named and names.role_of(name) == "other":
        notes = [
            *notes,
            "Only the file's name can say what this measures. If it is a loss, name it loss.csv.",
        ]
    step = next(iter(names.x_candidates(table.parts)), "step")
    found = [
        replace(column, name=name, metric=metric) if names.key(column.name) == "value" else column
        for column in columns(table, step, table.dense(step))
    ]
    return assemble("tensorboard_csv", found, notes=notes)
