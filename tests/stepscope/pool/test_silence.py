"""What counts towards a hang."""

from itertools import pairwise

import psutil
import pytest

from stepscope.pool.process.silence import Look, seconds_between


def counted_in_a_minute(cpu_share, *, is_waiting, threads=2):
    """Look four times a second at a process that gets this share of each core, in Linux's ticks of 10 ms."""
    looks = [Look(tick / 4, round(tick / 4 * cpu_share * threads, 2), is_waiting) for tick in range(241)]
    return sum(seconds_between(*pair, threads) for pair in pairwise(looks))


def test_a_worker_that_sleeps_or_computes_without_end_is_counted_in_full():
    assert counted_in_a_minute(0, is_waiting=False) == 60
    assert counted_in_a_minute(1, is_waiting=True) == 60


def test_a_worker_on_a_busy_machine_is_counted_by_its_share_of_the_cores():
    assert counted_in_a_minute(0.1, is_waiting=True) == pytest.approx(6)
    assert counted_in_a_minute(0.002, is_waiting=True) < 6


def test_a_worker_that_has_no_threads_is_not_counted():
    assert counted_in_a_minute(0, is_waiting=False, threads=0) == 0


def test_a_look_sees_a_real_process_compute():
    process = psutil.Process()
    before = Look.of(process, 0)
    while Look.of(process, 0).cpu_seconds < before.cpu_seconds + 0.03:
        pass
    after = Look.of(process, 1)
    assert after.is_waiting
    assert 0.02 <= seconds_between(before, after, threads=1) < 1
