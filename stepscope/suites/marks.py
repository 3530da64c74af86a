"""Recognise the marks by which trainers call a row, or one turn of it, a bad example."""

from collections.abc import Iterable, Mapping, Set
from typing import Any

from stepscope.suites.files import SuiteError

# A row is good where one of these is true: KTO's in TRL, ms-swift, OpenRLHF and LLaMA-Factory, and their like.
OF_A_ROW = (
    *(
        "label",
        "labels",
        "kto_tag",
        "kto_label",
        "weight",
        "loss",
        "correct",
        "is_correct",
        "good",
        "is_good",
    ),
    *("desirable", "is_desirable", "preferred", "is_preferred", "accepted", "is_accepted", "thumbs_up"),
)
# A turn is trained on where one of these is true: OpenAI's, ms-swift's, Axolotl's and slime's.
_OF_A_TURN = ("weight", "loss", "loss_scale", "label", "train", "training", "loss_mask", "step_loss_mask")
_HIDING_A_TURN = ("masked", "mask")  # torchtune's
# With the words that Excel writes in other languages.
_FALSE = {"false", "falsch", "faux", "falso", "ложь"}
_TRUE = {"true", "wahr", "vrai", "verdadero", "vero", "истина"}
_NO = {*_FALSE, "0", "0.0", "-1", "-1.0", "no", "bad", "undesirable", "rejected", "incorrect"}
_YES = {*_TRUE, "1", "1.0", "yes", "good", "desirable", "chosen", "accepted", "correct"}


def _spelt(value: Any) -> str:
    return str(value).strip().lower() if isinstance(value, str | int | float) else ""


def _is_no(value: Any) -> bool:
    return _spelt(value) in _NO


def _is_unclear(name: str, value: Any) -> bool:
    return name != "weight" and value not in (None, "") and _spelt(value) not in _NO | _YES


def fields_that_mark(rows: Iterable[Mapping[str, Any]]) -> set[str]:
    """Name the fields that say yes or no. A `label` that is 0, 1 or 2 is a class, and marks nothing."""
    unclear, boolean = set(), {"kto_tag", "kto_label"}
    for fields in rows:
        for name in fields.keys() & OF_A_ROW:
            if _is_unclear(name, fields[name]):
                unclear.add(name)
            elif _spelt(fields[name]) in _FALSE | _TRUE:
                boolean.add(name)
    return set(OF_A_ROW) - (unclear - boolean)


def is_bad_row(fields: Mapping[str, Any], marking: Set[str]) -> bool:
    for name in sorted(fields.keys() & marking):
        if _is_unclear(name, fields[name]):
            raise SuiteError(
                f"has {fields[name]!r:.40} as its {name}. Write true for a good example, or false."
            )
    return any(_is_no(fields[name]) for name in fields.keys() & marking)


def is_bad_turn(fields: Mapping[str, Any]) -> bool:
    is_hidden = any(_spelt(fields[name]) in _YES for name in fields.keys() & _HIDING_A_TURN)
    return is_hidden or any(_is_no(fields[name]) for name in fields.keys() & _OF_A_TURN)
