import random
import threading
import time

import pytest

from stepscope.pool.process import thread_budget
from stepscope.pool.process.thread_budget import ThreadBudget
from stepscope.pool.process.worker_main import CpuContention
from stepscope.pool.scheduling import cgroups
from tests.support.helpers import ask, until


class Member:
    """Takes more threads at once, and gives them up only when it reaches the end of a step."""

    def __init__(self, owner, everyone):
        self.owner, self.everyone = owner, everyone
        self.threads, self.asked, self.suspended, self.turns = 0, None, False, 0
        self.lock, self.leaving = threading.Lock(), False
        everyone.append(self)

    @property
    def computing(self):
        return 0 if self.suspended or self.leaving else self.threads

    def set_threads(self, count):
        with self.lock:
            if count > self.threads:
                self.threads, self.turns = count, self.turns + 1
            else:
                self.asked = count
        self.check()
        return False

    def suspend(self, suspended):
        self.suspended = suspended
        self.check()

    def check(self):
        self.owner.peak = max(self.owner.peak, sum(member.computing for member in self.everyone))

    def end_step(self):
        with self.lock:
            if (count := self.asked) is None or self.suspended:
                return
            self.threads, self.asked = count, None
        self.owner.confirm(self, count)

    def leave(self):
        self.leaving = True
        self.owner.release(self)
        self.threads, self.asked, self.leaving = 0, None, False


def crowd(cores, count):
    owner, everyone = ThreadBudget(cores), []
    owner.peak = 0
    return owner, [Member(owner, everyone) for _ in range(count)]


def test_threads_move_between_workers_as_they_start_and_stop():
    owner, (a, b) = crowd(4, 2)
    owner.claim(a)
    owner.claim(b)
    assert (a.threads, b.threads) == (4, 0)  # not before a has let go
    a.end_step()
    assert (a.threads, b.threads) == (2, 2)
    a.leave()
    assert b.threads == 4


def test_more_workers_than_cores_all_advance():
    owner, members = crowd(2, 5)
    for member in members:
        owner.claim(member)
    until(lambda: [member.end_step() for member in members] and min(member.turns for member in members) >= 3)
    assert owner.peak == 2
    for member in members:
        member.leave()


def test_a_blocked_worker_ends_its_turn_early_only_for_one_that_waits(monkeypatch):
    monkeypatch.setattr(thread_budget, "TURN_SECONDS", 3600)
    owner, (blocked, check, other) = crowd(1, 3)
    owner.claim(blocked)
    owner.claim(check, background=True)
    owner.end_turn(blocked)
    assert blocked.asked is None

    owner.claim(other)
    owner.end_turn(blocked)
    blocked.end_step()
    assert (blocked.threads, check.threads, other.threads) == (0, 0, 1)


def test_two_workers_write_an_exaggerated_reply_on_one_core_without_waiting_out_their_turns(
    service, monkeypatch
):
    monkeypatch.setattr(thread_budget, "TURN_SECONDS", 3600)
    (answer,) = ask(service(threads=1), "demo-3000", exaggerate=1, since="demo-30").wait()
    assert len(answer.token_ids) == 12


def test_background_work_gets_only_idle_cores_until_promoted():
    owner, (visitor, check) = crowd(2, 2)
    owner.claim(visitor)
    owner.claim(check, most=1, background=True)
    visitor.end_step()
    assert (visitor.threads, check.threads) == (2, 0)
    owner.promote(check)
    visitor.end_step()
    assert (visitor.threads, check.threads) == (1, 1)


def test_a_step_that_never_ends_does_not_keep_the_cores(monkeypatch):
    monkeypatch.setattr(thread_budget, "PATIENCE_SECONDS", 0.05)
    owner, (stuck, other) = crowd(2, 2)
    owner.claim(stuck)
    owner.claim(other)
    until(lambda: stuck.suspended and other.computing)
    until(lambda: other.end_step() or stuck.computing)  # it may only be slow, so it gets its turn again
    assert owner.peak == 2
    stuck.leave()
    other.leave()


@pytest.mark.parametrize("seed", range(12))
def test_the_cores_are_never_oversubscribed(seed, monkeypatch):
    monkeypatch.setattr(thread_budget, "TURN_SECONDS", 0.0005)
    monkeypatch.setattr(thread_budget, "PATIENCE_SECONDS", 0.002)
    chance = random.Random(seed)
    owner, members = crowd(1 + seed % 4, 6)
    for _ in range(1500):
        member, move = chance.choice(members), chance.random()
        if move < 0.2:
            owner.claim(member, chance.choice([1, None]), background=move < 0.04)
        elif move < 0.3:
            member.leave()
        elif move < 0.32:
            time.sleep(0.001)
        elif move < 0.4:
            owner.end_turn(member)
        else:
            member.end_step()
    for member in members:
        member.leave()
    assert owner.peak == owner.cores
    assert not any(member.suspended for member in members)


@pytest.mark.parametrize(
    ("cgroup", "files"),
    [
        (
            "0::/app/web",
            {"app/cpu.max": "150000 100000", "app/web/cpu.max": "max 100000", "app/memory.max": "1000000"},
        ),
        (
            "3:cpu,cpuacct:/\n4:memory:/",
            {
                "cpu/cpu.cfs_quota_us": "100000",
                "cpu/cpu.cfs_period_us": "100000",
                "memory/memory.limit_in_bytes": "1000000",
            },
        ),
    ],
)
def test_limits_are_the_containers_and_not_the_hosts(tmp_path, cgroup, files):
    for name, text in {"../../../proc/self/cgroup": cgroup, **files}.items():
        path = (tmp_path / "sys/fs/cgroup" / name).resolve()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    assert (cgroups.cores(tmp_path), cgroups.memory(tmp_path)) == (1, 1_000_000)


def test_a_worker_backs_off_beside_another_program_and_comes_back():
    now = waited = 0.0
    pace, used = CpuContention(lambda: waited, lambda: now), []
    for step in range(2000):  # for ten seconds another program has one of the two cores
        used.append(pace.threads(2))
        now += 0.01
        waited += 0.01 * (0.7 if used[-1] == 2 and step < 1000 else 0.05)
    assert used[:1000].count(2) < 200
    assert set(used[1850:]) == {2}
