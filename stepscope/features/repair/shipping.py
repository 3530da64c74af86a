"""A repair for an owner who waits: refuse what cannot be done, review the run, search, and write the result."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from engines.errors import UserError
from stepscope.catalog.registry.schema import Entry
from stepscope.features.findings import review_now
from stepscope.features.repair.card import card_of
from stepscope.features.repair.repairing import KEEP, comparable, ends_of, make_repair, obstacle
from stepscope.features.repair.result import Repair
from stepscope.interface.activity import Activity
from stepscope.service import Service
from stepscope.service.batch import command_batch
from stepscope.service.saving import refuse_destination, save_model
from stepscope.suites import Suite


@dataclass(frozen=True)
class Order:
    """What the owner asks for."""

    entries: Sequence[Entry]  # of one run, with its base
    suite: Suite | None
    is_suite_private: bool
    out: Path | None = None
    keep: float = KEEP
    intended: Sequence[str] = ()


def _refuse(service: Service, order: Order) -> None:
    if not 0 < order.keep <= 1:
        raise UserError(
            f"keep is a share of the task, above 0 and at most 1, such as 0.9. It is not {order.keep:g}."
        )
    reason = obstacle(service, comparable(order.entries))
    if reason:
        raise UserError(f"This run cannot be repaired: {reason}.")
    if order.out:
        refuse_destination(service, order.entries, order.out)


def repair_now(service: Service, order: Order) -> Repair:
    """Repair a run, with its progress on stderr. Only a model that beats the real checkpoints is written."""
    if not order.suite:
        raise UserError("A repair needs a suite, to tell whether the task is kept. Name one with --suite.")
    _refuse(service, order)
    entries = comparable(order.entries)
    review = review_now(service, ends_of(entries, order.intended))
    with Activity() as activity, command_batch(service) as batch:
        repair = make_repair(batch, review, entries, order.suite, order.keep, activity.show)
    if order.out and repair.repaired:
        entry = service.entry(repair.repaired)
        card = card_of(repair, is_adapter=entry.format == "peft", is_suite_private=order.is_suite_private)
        save_model(service, entry, order.out, card)
        repair.out = str(order.out)
    return repair
