"""What `Run` gives back. Each shows itself in a notebook, where a model's text stays text."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from pydantic import PrivateAttr

from stepscope.catalog.registry.schema import Entry
from stepscope.components.markup import macros
from stepscope.features.findings import Review, as_markdown
from stepscope.features.repair import Repair, as_text, rows_of
from stepscope.interface.terminal import plain
from stepscope.suites.items import Suite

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
    """A review, with `findings`, `best` and `comparison` as `stepscope review --json` has them."""

    _entries: list[Entry] = PrivateAttr([])
    _train: Suite | None = PrivateAttr(None)

    @classmethod
    def of(cls, review: Review, entries: list[Entry], train: Suite | None = None) -> "Findings":
        made = cls(**dict(review))
        made._entries, made._train = entries, train
        return made

    @property
    def entries(self) -> list[Entry]:
        """All that it is a review of."""
        return self._entries

    def to_pandas(self) -> "pd.DataFrame":
        return _frame([finding.model_dump() for finding in self.findings])

    def to_markdown(self) -> str:
        """A summary for a pull request or a model card, as `stepscope review --markdown` writes it."""
        return as_markdown(self, self._train)

    def __repr__(self) -> str:
        lines = [f"{self.comparison.verdict} {self.comparison.why}"] if self.comparison else []
        for finding in self.findings:
            lines.append(f"[{finding.tags}] {finding.summary}")
            if finding.in_data:
                lines.append(f"  {finding.in_data.summary}")
            lines += [f"  In the same replies: {part.summary}" for part in finding.merged]
        if not self.findings:
            lines.append(self.headline)
        if self.training:
            lines += self.training.sentences
        return plain("\n".join([*lines, self.best.why, *self.limits]))

    __str__ = __repr__

    def _repr_html_(self) -> str:
        return str(show.review(self))


class Repaired(Repair):
    """A repair, with `repaired`, `best_real` and `points` as `stepscope repair --json` has them."""

    def to_pandas(self) -> "pd.DataFrame":
        figures = [
            {"model": one.model, "step": one.step, "strength": one.strength}
            | {"task": one.task.value, "damage": one.damage.value}
            for one in self.points
        ]
        return _frame(figures)

    def __repr__(self) -> str:
        return as_text(self)

    __str__ = __repr__

    def _repr_html_(self) -> str:
        return str(show.repair(self, rows_of(self)))
