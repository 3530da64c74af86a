"""A comparison that its owner waits for, in a command or in Python, and the replies that it gives."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from engines.errors import UserError
from stepscope.components.markup import macros
from stepscope.interface.terminal import follow
from stepscope.service import Answer, Service, make_ask, new_seed
from stepscope.service.requests import exaggerating
from stepscope.service.results import caveats

if TYPE_CHECKING:
    import pandas as pd


class Replies(list[Answer]):
    """A reply from each model. Each has `model`, `text`, `calls`, `token_ids`, `notes` and `error`."""

    @property
    def notes(self) -> list[str]:
        """Why a difference between them may not be the weights'."""
        return caveats(self)

    def to_pandas(self) -> "pd.DataFrame":
        import pandas as pd  # it comes with Gradio, and is slow to import

        return pd.DataFrame([answer.to_json() for answer in self])

    def refuse_errors(self) -> None:
        errors = [f"{answer.model}: {answer.error}" for answer in self if answer.error]
        if errors:
            raise UserError(" ".join(errors))

    def __repr__(self) -> str:
        return "\n".join(f"{answer.model}: {answer.text!r}" for answer in self)

    def _repr_html_(self) -> str:
        return str(macros("notebook.html").replies(self))


def replies_to(
    service: Service,
    prompt: str | list[dict[str, Any]],
    models: Sequence[str],
    sampling: Mapping[str, Any],
    *,
    system: str = "",
    seed: int | None = None,
    since: str | None = None,
) -> Replies:
    """Put one prompt or conversation to these ids or sources, with shared noise. Progress goes to stderr."""
    seed = new_seed() if seed is None else seed
    entries = service.add(*models, single=True)
    settings = dict(sampling)
    if since:
        settings["since"] = service.add(since, single=True)[0].id
    elif settings.get("exaggerate") and len(entries) == 1:
        first = service.add(*models, with_base=True)[0]
        if first.before_training:
            settings["since"] = first.id
    asks = exaggerating([make_ask(entry.id, prompt, settings, seed=seed, system=system) for entry in entries])
    replies = Replies(Answer(model, seed) for model in models)
    follow(service.compare([replace(ask, by_owner=True) for ask in asks]), replies)
    return replies
