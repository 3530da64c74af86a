"""What `Run` gives back. Each shows itself in a notebook, where a model's text stays text."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from pydantic import PrivateAttr

from stepscope.catalog.registry.schema import Entry
from stepscope.components.markup import macros
from stepscope.features.findings import Review
from stepscope.interface.terminal import plain

if TYPE_CHECKING:
    import pandas as pd

Json = dict[str, Any]

show = macros("notebook.html")


def _frame(rows: Sequence[Json]) -> "pd.DataFrame":
    import pandas as pd  # it comes with Gradio

    return pd.DataFrame(rows)


class Checkpoints(list[Entry]):
    def __repr__(self) -> str:
        return f"Checkpoints({[entry.id for entry in self]})"

    def _repr_html_(self) -> str:
        rows = [
            {name: getattr(entry, name) for name in ("id", "step", "loss", "val_loss", "kind")}
            for entry in self
        ]
        return str(show.table(rows))


class Findings(Review):
    """A review, with `findings` and `best` as `stepscope review --json` has them."""

    _entries: list[Entry] = PrivateAttr([])

    @classmethod
    def of(cls, review: Review, entries: list[Entry]) -> "Findings":
        made = cls(**dict(review))
        made._entries = entries
        return made

    @property
    def entries(self) -> list[Entry]:
        """All that it is a review of."""
        return self._entries

    def to_pandas(self) -> "pd.DataFrame":
        return _frame([finding.model_dump() for finding in self.findings])

    def __repr__(self) -> str:
        lines = [f"[{finding.kind}] {finding.summary}" for finding in self.findings] or [self.headline]
        return plain("\n".join([*lines, self.best.why, *self.limits]))

    __str__ = __repr__

    def _repr_html_(self) -> str:
        return str(show.review(self))
