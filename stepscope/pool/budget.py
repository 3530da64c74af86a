"""Share the cores among busy workers, so that their threads never add up to more than there are.

One thread too many is ruinous, because the runtimes' threads spin while they wait for each other. So a
thread is granted only after its last holder has confirmed giving it up.
"""

import threading
import time
from dataclasses import dataclass
from typing import Protocol

TURN_SECONDS = 0.08  # how long a worker computes when others are waiting for a core


class Member(Protocol):
    def set_threads(self, count: int) -> bool:
        """Return True if this holds at once. Otherwise call `confirm` when a smaller count does."""


@dataclass
class _Claim:
    member: Member
    most: int
    background: bool  # takes only cores that nobody else wants
    held: int = 0
    shrinking_to: int | None = None
    since: float = 0.0


class ThreadBudget:
    def __init__(self, cores: int) -> None:
        self.cores = cores
        self._claims: dict[Member, _Claim] = {}  # in the order that free cores are handed out
        self._lock = threading.RLock()
        self._timer: threading.Timer | None = None

    def claim(self, member: Member, most: int | None = None, *, background: bool = False) -> None:
        """The member has work for up to `most` threads. It holds none until it is told so."""
        with self._lock:
            claim = self._claims.setdefault(member, _Claim(member, 0, background))
            claim.most, claim.background = most or self.cores, background
            self._rebalance()

    def release(self, member: Member) -> None:
        """The member has stopped computing."""
        with self._lock:
            if self._claims.pop(member, None):
                self._rebalance()

    def confirm(self, member: Member, count: int) -> None:
        with self._lock:
            claim = self._claims.get(member)
            if claim and claim.shrinking_to == count:
                claim.held, claim.shrinking_to = count, None
                self._rebalance()

    def _shares(self) -> dict[Member, int]:
        """One thread each, even if they must take turns for it; then the rest, evenly."""
        shares = {member: int(not claim.background) for member, claim in self._claims.items()}
        for background in (False, True):
            group = [claim for claim in self._claims.values() if claim.background == background]
            while sum(shares.values()) < self.cores and (
                group := [c for c in group if shares[c.member] < c.most]
            ):
                shares[min(group, key=lambda claim: (shares[claim.member], -claim.held)).member] += 1
        return shares

    def _rebalance(self) -> None:
        shares = self._shares()
        now = time.monotonic()
        for claim in list(self._claims.values()):
            if claim.shrinking_to is None and claim.held > shares[claim.member]:
                self._shrink(claim, shares[claim.member])

        if sum(shares.values()) > self.cores:
            running = [c for c in self._claims.values() if c.held and c.shrinking_to != 0]
            wanted = min(sum(shares.values()) - len(running), self.cores) - (self.cores - len(running))
            for claim in sorted(running, key=lambda claim: claim.since)[: max(wanted, 0)]:
                if claim.shrinking_to is None and now - claim.since >= TURN_SECONDS:
                    self._claims[claim.member] = self._claims.pop(claim.member)  # to the back of the queue
                    self._shrink(claim, 0)
            self._rebalance_soon()

        free = self.cores - sum(claim.held for claim in self._claims.values())
        for claim in self._claims.values():
            more = min(shares[claim.member] - claim.held, free)
            if more > 0 and claim.shrinking_to is None:
                free -= more
                claim.held += more
                claim.since = now
                claim.member.set_threads(claim.held)

    def _shrink(self, claim: _Claim, count: int) -> None:
        if claim.member.set_threads(count):
            claim.held = count
        else:
            claim.shrinking_to = count

    def _rebalance_soon(self) -> None:
        def tick() -> None:
            with self._lock:
                self._timer = None
                self._rebalance()

        if self._timer is None:
            self._timer = threading.Timer(TURN_SECONDS / 2, tick)
            self._timer.daemon = True
            self._timer.start()
