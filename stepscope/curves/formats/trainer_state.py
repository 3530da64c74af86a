"""transformers' trainer_state.json: the rows of `log_history`."""

from typing import Any

from stepscope.curves.assemble import assemble, with_roles
from stepscope.curves.formats.records import records_table
from stepscope.curves.series import Log, LogError
from stepscope.curves.table import columns, table_log


def read(history: Any) -> Log:
    if not isinstance(history, list):
        raise LogError('"log_history" must be a list of rows. Give the file as the Trainer wrote it.')
    table = records_table(history)
    if "step" not in table.parts or "train_loss" not in table.parts or len(table.get("train_loss")[0]) > 1:
        return table_log("trainer_state", table)
    # A run too short to log a loss still ends with its average.
    return assemble(
        "trainer_state", with_roles(columns(table, "step", table.dense("step")), train_loss="other")
    )
