"""Share the cores among busy workers, so that their threads never add up to more than there are.

One thread too many is ruinous, because the runtimes' threads spin while they wait for each other. So a
thread is granted only after its last holder has confirmed giving it up, or has been suspended.
"""

import threading
import time
from dataclasses import dataclass
from typing import Protocol

TURN_SECONDS = 0.08  # how long a worker computes when others are waiting for a core
PATIENCE_SECONDS = 1.0  # a step that takes longer, or never ends, runs and is suspended in turns this long


class Member(Protocol):
    def set_threads(self, count: int) -> bool:
        """Return True if this holds at once. Otherwise call `confirm` when a smaller count does."""

    def suspend(self, suspended: bool) -> None:
        """Freeze in mid-step, or carry on."""


@dataclass
class _Claim:
    member: Member
    most: int
    background: bool  # takes only cores that nobody else wants
    held: int = 0
    shrinking_to: int | None = None
    frozen_with: int = 0  # the threads of a suspended step, which needs them all to go on
    since: float = 0.0


class ThreadBudget:
    def __init__(self, cores: int) -> None:
        self.cores = cores
        self._claims: dict[Member, _Claim] = {}  # in the order that free cores are handed out
        self._lock = threading.RLock()
        self._timer: threading.Timer | None = None

    def claim(self, member: Member, most: int | None = None, *, background: bool = False) -> None:
        """Note that a member has work for up to `most` threads. It holds none until it is told so."""
        with self._lock:
            claim = self._claims.setdefault(member, _Claim(member, 0, background))
            claim.most, claim.background = most or self.cores, background
            self._rebalance()

    def promote(self, member: Member) -> None:
        """Count a member's background work like any other from now on."""
        with self._lock:
            claim = self._claims.get(member)
            if claim:
                claim.background = False
                self._rebalance()

    def release(self, member: Member) -> None:
        """Take back the threads of a member that has stopped computing."""
        with self._lock:
            claim = self._claims.pop(member, None)
            if claim:
                if claim.frozen_with:
                    member.suspend(False)
                self._rebalance()

    def end_turn(self, member: Member) -> None:
        """End a member's turn early, if it has nothing to compute and another is waiting for a core."""
        with self._lock:
            claim = self._claims.get(member)
            is_awaited = any(not (one.held or one.background) for one in self._claims.values())
            if claim and claim.held and claim.shrinking_to is None and is_awaited:
                self._send_to_the_back(claim, time.monotonic())
                self._rebalance()

    def confirm(self, member: Member, count: int) -> None:
        with self._lock:
            claim = self._claims.get(member)
            if claim and claim.shrinking_to == count:
                claim.shrinking_to = None
                if claim.frozen_with:  # it had answered just before it was suspended
                    claim.frozen_with = count
                    member.suspend(bool(count))
                else:
                    claim.held = count
                self._rebalance()

    def held(self, member: Member) -> int:
        with self._lock:
            return self._claims[member].held if member in self._claims else 0

    def _rebalance(self) -> None:
        now = time.monotonic()
        claims = list(self._claims.values())
        for claim in claims:
            if claim.shrinking_to is not None and claim.held and now - claim.since > PATIENCE_SECONDS:
                claim.member.suspend(True)
                claim.frozen_with, claim.held, claim.since = claim.held, 0, now

        if self._thaw(now):
            shares = self._shares()
            self._take_back(shares, now)
            self._hand_out(shares, now)
        if len(claims) > self.cores or any(c.frozen_with or c.shrinking_to is not None for c in claims):
            self._rebalance_soon()

    def _thaw(self, now: float) -> bool:
        """Resume the frozen steps whose turn has come. False while the others make way for one."""
        claims = list(self._claims.values())
        for claim in sorted((c for c in claims if c.frozen_with), key=lambda c: c.since):
            if now - claim.since < PATIENCE_SECONDS and not all(c.frozen_with for c in claims):
                continue
            if claim.frozen_with > self._free():
                for other in claims:
                    if other.held and other.shrinking_to is None:
                        self._shrink(other, 0, now)
            if claim.frozen_with > self._free():
                return False
            claim.held, claim.frozen_with, claim.since = claim.frozen_with, 0, now
            claim.member.suspend(False)
        return True

    def _shares(self) -> dict[Member, int]:
        """Divide the cores: one thread each, even if they must take turns for it, and then the rest evenly."""
        shares = {member: 0 if c.background or c.frozen_with else 1 for member, c in self._claims.items()}
        for background in (False, True):
            group = [c for c in self._claims.values() if c.background == background and not c.frozen_with]
            while sum(shares.values()) < self.cores:
                wanting = [claim for claim in group if shares[claim.member] < claim.most]
                if not wanting:
                    break
                poorest = min(wanting, key=lambda claim: (shares[claim.member], -claim.held))
                shares[poorest.member] += 1
        return shares

    def _take_back(self, shares: dict[Member, int], now: float) -> None:
        for claim in list(self._claims.values()):
            if claim.shrinking_to is None and claim.held > shares[claim.member]:
                self._shrink(claim, shares[claim.member], now)
        if sum(shares.values()) <= self.cores:
            return
        running = [c for c in self._claims.values() if c.held and c.shrinking_to != 0]
        waiting = min(sum(shares.values()) - len(running), self.cores)
        unused_cores = self.cores - len(running)
        wanted = waiting - unused_cores
        for claim in sorted(running, key=lambda claim: claim.since)[: max(wanted, 0)]:
            if claim.shrinking_to is None and now - claim.since >= TURN_SECONDS:
                self._send_to_the_back(claim, now)

    def _send_to_the_back(self, claim: _Claim, now: float) -> None:
        self._claims[claim.member] = self._claims.pop(claim.member)
        self._shrink(claim, 0, now)

    def _hand_out(self, shares: dict[Member, int], now: float) -> None:
        for claim in self._claims.values():
            more = min(shares[claim.member] - claim.held, self._free())
            if more > 0 and claim.shrinking_to is None:
                claim.held += more
                claim.since = now
                claim.member.set_threads(claim.held)

    def _free(self) -> int:
        return self.cores - sum(claim.held for claim in self._claims.values())

    def _shrink(self, claim: _Claim, count: int, now: float) -> None:
        if claim.member.set_threads(count):
            claim.held = count
        else:
            claim.shrinking_to, claim.since = count, now

    def _rebalance_soon(self) -> None:
        def tick() -> None:
            with self._lock:
                self._timer = None
                self._rebalance()

        if self._timer is None:
            self._timer = threading.Timer(TURN_SECONDS / 2, tick)
            self._timer.daemon = True
            self._timer.start()
