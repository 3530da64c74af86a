"""A repair for an owner who waits: refuse what cannot be done, review the run, search, and write the result."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from engines.errors import UserError
from stepscope.catalog.registry.schema import Entry
from stepscope.features.findings import review_now
from stepscope.features.repair.card import card_of
from stepscope.features.repair.repairing import KEEP, comparable, ends_of, make_repair, obstacle
from stepscope.features.repair.replay import check_replay, write_replay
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
    replay: Path | None = None
    train: Suite | None = None  # whose form the replay takes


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
    if order.train and not order.replay:
        raise UserError("The training rows give the replay file its form. Name that file too, with --replay.")
    if order.replay:
        check_replay(order.replay)
        refuse_destination(service, order.entries, order.replay)
        if order.out and order.out.resolve() == order.replay.resolve():
            raise UserError(
                f"{order.out} cannot be both the repaired model and the replay file. Name them apart."
            )


def repair_now(service: Service, order: Order) -> Repair:
    """Repair a run, with its progress on stderr. Only a model that beats the real checkpoints is written."""
    if not order.suite:
        raise UserError("A repair needs a suite, to tell whether the task is kept. Name one with --suite.")
    _refuse(service, order)
    entries = comparable(order.entries)
    review = review_now(service, ends_of(entries, order.intended))
    with command_batch(service) as batch:
        replay = None
        if order.replay:
            base, last = entries[0], entries[-1]
            replay = write_replay(
                batch, review, base, last, order.replay, train=order.train, suite=order.suite
            )
        with Activity() as activity:
            repair = make_repair(batch, review, entries, order.suite, order.keep, activity.show)
    repair.replay = replay
    if order.out and repair.repaired:
        entry = service.entry(repair.repaired)
        card = card_of(repair, is_suite_private=order.is_suite_private, has_system=bool(entry.system))
        save_model(service, entry, order.out, card)
        repair.out = str(order.out)
    return repair
