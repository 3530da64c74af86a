"""GPU memory as a cap, with stand-ins for the driver and for the processes."""

import itertools
import random
import threading
from contextlib import suppress

import pytest

from engines.devices import Hardware
from engines.errors import ModelError
from engines.events import Failed, Ready
from stepscope.catalog import Cancelled
from stepscope.catalog.registry.schema import Entry
from stepscope.pool.scheduling import gpu as gpu_module
from stepscope.pool.scheduling import pool as pool_module
from stepscope.pool.scheduling.pool import Caps, Pool
from stepscope.pool.scheduling.supervisor import Supervisor
from tests.support.gpu_standin import UUID, DriverStandin
from tests.support.helpers import until

ON_GPU = {"a": 10, "b": 20, "c": 30, "d": 50, "on-cpu": 0}
CARD = Hardware("cuda", "Tesla T4", memory=100, llama="gpu", uuid=UUID)
TRAINER = 1  # its process id


class Process:
    pids = itertools.count(2)

    def __init__(self, driver, size):
        self.pid, self.gauges, self.failure, self._driver = next(self.pids), {}, None, driver
        driver.held[self.pid] = size

    def rss(self):
        return 1

    def stop(self, reason=None):
        self.failure = reason
        self._driver.held.pop(self.pid, None)


class World:
    def __init__(self, monkeypatch, hardware=CARD, cap=90, **driver):
        monkeypatch.setattr(gpu_module, "FRESH_SECONDS", 0)
        self.driver = DriverStandin(memory=100, **driver).install(monkeypatch)
        self.pool = Pool(Caps(max_resident=9, ram=100, threads=1, gpu=cap), self.load, hardware)
        self.peak = 0

    def load(self, resident):
        try:
            with suppress(Cancelled):
                self.pool.reserve(resident, 1, ON_GPU[resident.key], grows=self.driver.tells_processes)
                with self.pool._changed:
                    self.pool.attach(resident, Process(self.driver, ON_GPU[resident.key]))
                    self.peak = max(self.peak, sum(self.driver.held.values()))
                    self.pool.publish(resident, Ready("none", "float32", "cuda", 8, 8))
        except ModelError as error:
            self.pool.remove(resident, Failed(str(error)))

    def acquire(self, name):
        return self.pool.acquire([(name, Entry(id=name, label=name, source=name, run="run"))])[0]

    def wait(self, lease):
        self.pool.wait(lease, lambda _: None, threading.Event())
        return lease

    def use(self, *names):
        for name in names:
            self.pool.release(self.wait(self.acquire(name)))

    @property
    def loaded(self):
        return sorted(resident.key for resident in self.pool.residents() if resident.ready)


@pytest.mark.parametrize("tells_processes", [True, False])
def test_the_oldest_model_on_the_gpu_makes_way_and_one_on_the_cpu_stays(monkeypatch, tells_processes):
    world = World(monkeypatch, cap=85, tells_processes=tells_processes)
    world.use("on-cpu", "c", "a", "d")
    assert world.loaded == ["a", "d", "on-cpu"]
    assert world.pool.evictions == 1


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("trainer", [0, 45])
def test_the_grants_never_exceed_the_cap_or_what_a_trainer_leaves(monkeypatch, seed, trainer):
    world = World(monkeypatch, held={TRAINER: trainer})
    for name in random.Random(seed).choices(list(ON_GPU), k=25):
        world.use(name)
        granted = sum(resident.reserved_gpu for resident in world.pool.residents())
        assert granted <= world.pool.gpu_room() == min(90, 100 - trainer)
    assert 50 <= world.peak - trainer <= min(90, 100 - trainer)


def test_a_model_waits_for_a_busy_ones_gpu_memory(monkeypatch):
    world = World(monkeypatch, cap=70)
    busy = world.wait(world.acquire("d"))
    assert 50 < busy.resident.reserved_gpu < 70  # it has room to grow, and leaves some for the check
    waiting = world.acquire("c")
    until(lambda: waiting.resident.progress.stage == "waiting")
    world.pool.release(busy)
    world.wait(waiting)
    assert world.loaded == ["c"]


def test_a_model_does_not_wait_for_a_trainer(monkeypatch):
    monkeypatch.setattr(pool_module, "DRAIN_SECONDS", 0)
    world = World(monkeypatch, held={TRAINER: 70})
    world.use("a")
    with pytest.raises(ModelError, match="Another program has taken the GPU memory that d needs"):
        world.use("d")
    assert world.loaded == ["a"]


def test_the_checks_loan_counts_and_is_recalled(monkeypatch):
    world = World(monkeypatch)
    resident = world.wait(world.acquire("a")).resident
    assert world.pool.lend(1, resident, wait=False, gpu=85) is None
    ended = []
    world.pool.set_idle(world.pool.lend(1, resident, wait=False, gpu=40), lambda: ended.append(True))
    world.use("d")
    assert ended == [True]


def test_a_worker_that_outgrows_the_cap_first_costs_the_idle_ones_and_then_itself(monkeypatch):
    world = World(monkeypatch)
    world.use("on-cpu", "a")
    greedy, modest = (world.wait(world.acquire(name)).resident.worker for name in "bc")
    supervisor = Supervisor(world.pool, hang_seconds=30)
    supervisor.close()
    world.driver.held[greedy.pid] = 65
    workers = [resident.worker for resident in world.pool.residents()]
    supervisor._keep_to_gpu_cap(workers)
    assert world.loaded == ["b", "c", "on-cpu"] and not greedy.failure
    supervisor._keep_to_gpu_cap(workers)
    assert "on the GPU" in greedy.failure.message and not modest.failure


def test_on_a_mac_the_gpus_buffers_count_as_ram(monkeypatch):
    world = World(monkeypatch, Hardware("mps", "Apple M3"), cap=0)
    resident = world.wait(world.acquire("on-cpu")).resident
    resident.worker.gauges = {"gpu_bytes": 60}
    assert (resident.rss(), resident.gpu_charge(), world.pool.spare_bytes()) == (61, 0, 39)
