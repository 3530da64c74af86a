"""The pool's own logic, with stand-ins for the processes."""

import random
import threading
import time
from contextlib import suppress

import pytest

from engines.errors import UserError
from engines.events import Failed, Ready
from stepscope.catalog import Cancelled
from stepscope.catalog.registry.schema import Entry
from stepscope.pool.scheduling import pool as pool_module
from stepscope.pool.scheduling.pool import Caps, Pool
from tests.support.helpers import until

SIZES = {"a": 10, "b": 20, "c": 30, "d": 50, "e": 90}
ENTRIES = {name: Entry(id=name, label=name, source=name, run="run") for name in SIZES}
CRASH = Failed("It crashed.")


class Process:
    def __init__(self, world, resident):
        self.world, self.resident, self.stopped = world, resident, False

    def rss(self):
        return 0

    def stop(self, reason=None):
        with self.world.lock:
            self.stopped = True
            if self in self.world.alive:
                self.world.alive.remove(self)
                if self.resident.leases and reason != CRASH:
                    self.world.faults.append(f"{self.resident.key} was stopped while it was leased")


class World:
    def __init__(self, max_resident=2, ram=100, **more):
        self.alive, self.faults, self.lock = [], [], threading.Lock()
        self.pool = Pool(Caps(max_resident, ram, 2, **more), self.load)

    def load(self, resident):
        with suppress(Cancelled):
            self.pool.reserve(resident, SIZES[resident.key])
            self.pool.attach(resident, process := Process(self, resident))
            with self.lock:
                if not process.stopped:
                    self.alive.append(process)
                keys = [process.resident.key for process in self.alive]
                if len(keys) > self.pool.caps.max_resident or sum(map(SIZES.get, keys)) > self.pool.caps.ram:
                    self.faults.append(f"{keys} are over a cap")
            resident.slots = 2
            self.pool.publish(resident, Ready("none", "float32", "cpu", 8, 8))

    def acquire(self, names, visitor=""):
        return self.pool.acquire([(name, ENTRIES[name]) for name in names], visitor)

    def ready(self, name, visitor=""):
        (lease,) = self.acquire(name, visitor)
        until(lambda: lease.resident.ready)
        return lease

    @property
    def loaded(self):
        return sorted(process.resident.key for process in self.alive)


@pytest.mark.long
@pytest.mark.parametrize("seed", range(15))
def test_any_order_of_events_keeps_the_caps_and_ends(seed, monkeypatch):
    monkeypatch.setattr(pool_module, "DRAIN_SECONDS", 0 if seed % 2 else 60)
    chance, world, held = random.Random(seed), World(max_resident=1 + seed % 3), []
    for _ in range(250):
        move = chance.choice(
            ["ask", "ask", "finish", "finish", "finish", "leave", "unload", "crash", "retire", "wait"]
        )
        residents = world.pool.residents()
        if move == "ask" and len(held) < 12:
            held += world.acquire(chance.choices("abcde", k=chance.randint(1, 4)), chance.choice("xyz"))
        elif move in ("finish", "leave") and (
            leases := [lease for lease in held if move == "leave" or lease.resident.ready]
        ):
            held.remove(lease := chance.choice(leases))
            world.pool.release(lease)
        elif move == "unload":
            with suppress(UserError):
                world.pool.unload(name := chance.choice("abcde"), ENTRIES[name])
        elif move == "crash" and residents and chance.random() < 0.3:
            world.pool.remove(chance.choice(residents), CRASH)
        elif move == "retire" and residents and chance.random() < 0.3:
            world.pool.retire(chance.choice(residents))
        else:
            time.sleep(0.0005)

    def serve_whoever_is_ready():
        for lease in [lease for lease in held if lease.resident.ready or lease.resident.failure]:
            held.remove(lease)
            world.pool.release(lease)
        return not held

    until(serve_whoever_is_ready, 30)
    assert all(
        resident.idle and not resident.draining
        for resident in until(lambda: not world.pool.crowded and [world.pool.residents()])[0]
    )
    world.pool.close()
    assert (world.faults, world.alive) == ([], [])


def test_the_least_recently_used_idle_model_gives_way():
    world = World()
    for name in "abac":
        world.pool.release(world.ready(name))
    assert (world.loaded, world.pool.evictions) == (["a", "c"], 1)


def test_nothing_is_evicted_in_vain():
    world = World(max_resident=3)
    world.pool.release(world.ready("a"))
    busy = world.ready("d")
    (large,) = world.acquire("e")
    until(lambda: large.resident.progress.position == 1)
    assert world.loaded == ["a", "d"]
    world.pool.release(busy)
    until(lambda: large.resident.ready)


def test_a_model_in_constant_use_still_gives_a_waiting_one_its_turn(monkeypatch):
    monkeypatch.setattr(pool_module, "DRAIN_SECONDS", 0)
    world = World(max_resident=1)
    first = world.ready("a", "hog")
    (patient,) = world.acquire("b", "other")
    until(lambda: first.resident.draining)
    (second,) = world.acquire("a", "hog")
    world.pool.release(first)
    until(lambda: patient.resident.ready)
    assert not second.resident.ready
    world.pool.release(patient)
    until(lambda: second.resident.ready)


def test_one_call_leaves_the_last_slot_to_others():
    world, never = World(), threading.Event()
    call = world.acquire("aaaa", "hog")
    until(lambda: call[0].resident.ready)
    world.pool.wait_for_slot(call[0], pytest.fail, never)
    (other,) = world.acquire("a", "other")
    assert [call[0].resident.free_slots(lease) for lease in (call[1], other)] == [0, 1]
    world.pool.wait_for_slot(other, pytest.fail, never)


def test_a_newcomer_is_seated_before_a_visitors_backlog_and_is_told_their_place():
    world, never = World(), threading.Event()
    backlog = [lease for _ in range(5) for lease in world.acquire("a", "hog")]
    until(lambda: backlog[0].resident.ready)
    for lease in backlog[:2]:
        world.pool.wait_for_slot(lease, pytest.fail, never)
    newcomer, told = world.ready("a", "new"), []
    waiting = threading.Thread(target=world.pool.wait_for_slot, args=(newcomer, told.append, never))
    waiting.start()
    assert until(lambda: told)[0].position == 1
    world.pool.release(backlog[0])
    waiting.join()
    assert newcomer.resident.line() == backlog[2:]


def test_a_visitor_cannot_unload_what_another_is_using():
    world = World()
    lease = world.ready("a", "first")
    with pytest.raises(UserError, match="in use"):
        world.pool.unload("a", ENTRIES["a"], "first")
    world.pool.release(lease)
    with pytest.raises(UserError, match="in use"):
        world.pool.unload("a", ENTRIES["a"], "second")
    assert world.pool.unload("a", ENTRIES["a"], "first")


def test_only_idle_models_time_out():
    world = World(idle_timeout=1e-9)
    world.ready("a")
    world.pool.release(world.ready("b"))
    world.pool.unload_idle()
    assert world.loaded == ["a"]
