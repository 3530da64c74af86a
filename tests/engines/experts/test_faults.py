import errno
import itertools
import os
import signal
import threading
from pathlib import Path

import numpy as np
import pytest

from engines.errors import UserError
from engines.events import Done, Started
from engines.experts.cache import disk_cache
from engines.experts.fetch import skeleton
from engines.io import http
from stepscope.service import Service, Settings, make_ask
from tests.engines.experts.small import MORE, PROMPT, answer_of, run
from tests.support.helpers import until
from tests.support.running_moe import loaded, logits_of, on_demand_spec

pytestmark = pytest.mark.slow


def refuse(status, **headers):
    def fault(reply):
        reply.status, reply.headers, reply.length = status, {"Content-Length": "0", **headers}, 0

    return fault


def resize(change, *, stated):
    def fault(reply):
        reply.length += change
        reply.headers["Content-Length"] = str(reply.length)
        if not stated:
            del reply.headers["Content-Length"]

    return fault


def drop(reply):
    reply.length //= 2


def another_range(reply):
    reply.offset -= 1
    size = reply.headers["Content-Range"].partition("/")[2]
    reply.headers["Content-Range"] = f"bytes {reply.offset}-{reply.offset + reply.length - 1}/{size}"


def ignore_range(reply):
    size = reply.headers.pop("Content-Range").partition("/")[2]
    reply.status, reply.offset, reply.length, reply.headers["Content-Length"] = 200, 0, int(size), size


PASSING = {
    "connection dropped": drop,
    "shorter than": resize(-10, stated=True),
    "reply was shorter": resize(-10, stated=False),
    "longer than": resize(10, stated=True),
    "another range": another_range,
    "too many requests": refuse(429, **{"Retry-After": "0"}),
    "server failed": refuse(503),
}
LASTING = {
    "ignores Range": ignore_range,
    "changed while it was in use": lambda reply: reply.headers.update(ETag='"second"'),
    "refused it": refuse(403),
    "was not found": refuse(404),
    "try again later": refuse(429, **{"Retry-After": "3600"}),
    "compresses": lambda reply: reply.headers.update({"Content-Encoding": "gzip"}),
}


@pytest.mark.parametrize("kind", PASSING)
def test_a_passing_fault_is_retried(kind, server, tmp_path, expected):
    spoilt = set()

    def once_for_each_range(reply):
        if reply.offset and reply.offset not in spoilt:
            spoilt.add(reply.offset)
            PASSING[kind](reply)

    server.fault = once_for_each_range
    assert np.array_equal(run(server.url, tmp_path, "50MB")[0], expected)
    assert len(spoilt) > 9


@pytest.mark.parametrize("cause", [*PASSING, *LASTING])
@pytest.mark.parametrize("cache", ["500kB", "50MB"])  # in chunks, and looking ahead
def test_a_lasting_fault_is_named_and_leaves_no_hole(cause, cache, server, tmp_path, expected):
    with loaded(on_demand_spec(f"{server.url}?signature=secret", tmp_path, expert_cache=cache)) as batcher:
        seen = itertools.count()
        server.fault = lambda reply: next(seen) > 3 and (PASSING | LASTING)[cause](reply)
        with pytest.raises(UserError, match=cause) as raised:
            logits_of(batcher, PROMPT, MORE)
        assert "secret" not in str(raised.value)
        server.fault = lambda reply: None
        assert np.array_equal(logits_of(batcher, PROMPT, MORE), expected)


def test_a_server_without_ranges_is_refused_at_once(server, tmp_path):
    server.fault, server.bytes_per_second = ignore_range, 2e6
    with pytest.raises(UserError, match="ignores Range"):
        run(server.url, tmp_path)
    assert len(server.ranges) == 1


def test_a_silent_server_times_out(server, tmp_path, monkeypatch):
    monkeypatch.setattr(http.client(), "timeout", 0.05)
    server.fault = lambda reply: setattr(reply, "stall", True)
    with pytest.raises(UserError, match="stopped answering"):
        run(server.url, tmp_path)


def test_damaged_files_are_never_trusted_after_a_restart(server, tmp_path, expected):
    run(server.url, tmp_path)
    cut, zeroed, empty, swapped, other, *_ = sorted(tmp_path.rglob("*.expert"))
    os.truncate(cut, 1000)
    empty.write_bytes(b"")
    swapped.write_bytes(other.read_bytes())
    for path in (zeroed, next(tmp_path.rglob("core.gguf"))):
        with path.open("r+b") as file:
            file.seek(100_000)
            file.write(bytes(4096))
    (leftover := cut.with_suffix(".writing")).write_bytes(b"half")
    logits, report = run(server.url, tmp_path)
    assert np.array_equal(logits, expected)
    assert report["fetches"] == 4
    assert not leftover.exists()


def test_an_interrupted_core_is_resumed(server, tmp_path, expected, monkeypatch):
    monkeypatch.setattr(skeleton, "PIECE", 30_000)
    monkeypatch.setattr(disk_cache, "SYNC_SECONDS", 0)
    server.fault = lambda reply: server.bytes_sent > 1_500_000 and refuse(404)(reply)
    with pytest.raises(UserError):
        run(server.url, tmp_path)
    with next(tmp_path.rglob("core.partial")).open("ab") as file:
        file.write(b"what a power cut left")
    server.fault, before = lambda reply: None, server.bytes_sent
    spec = on_demand_spec(server.url, tmp_path, expert_cache="2MB")
    assert server.bytes_sent - before < spec.fetch.layout.core_bytes - 500_000
    assert np.array_equal(run(server.url, tmp_path)[0], expected)


@pytest.mark.parametrize("suffixes", [(".writing",), (".writing", ".partial")])
def test_a_full_disk_costs_only_downloads(suffixes, server, tmp_path, expected, monkeypatch):
    plain = Path.open

    def full(path, *arguments, **options):
        if path.suffix in suffixes:
            plain(path, "wb").close()
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return plain(path, *arguments, **options)

    monkeypatch.setattr(Path, "open", full)
    logits, report = run(server.url, tmp_path)
    assert np.array_equal(logits, expected)
    assert report["disk_full"]
    assert not [path for path in tmp_path.rglob("*") if path.suffix in (*suffixes, ".expert")]


def test_through_the_service_stop_errors_and_a_kill(server, tmp_path, monkeypatch):
    monkeypatch.setenv("STEPSCOPE_HOME", str(tmp_path))
    settings = Settings((server.url,), options={"expert_cache": "1MB", "expert_disk": "4MB"}, threads=1)
    with Service(settings) as service:
        ask = make_ask("generated", "Hello", {"max_tokens": 8}, seed=1)
        good = answer_of(service.compare([ask]))
        assert len(good.token_ids) == 8
        pid = service.pool.residents()[0].worker.pid

        stalled = threading.Event()
        server.fault = lambda reply: stalled.set() or setattr(reply, "stall", True)
        stream, events = service.compare([ask]), []
        for batch in stream.batches():
            events += [event for _, event in batch]
            if stalled.is_set() and any(isinstance(event, Started) for event in events):
                stream.cancel()
        assert isinstance(events[-1], Done)  # and not the error that the timeouts would have ended in
        server.fault = lambda reply: None
        assert answer_of(service.compare([ask])).token_ids == good.token_ids
        assert service.pool.residents()[0].worker.pid == pid

        sent = itertools.count()
        server.fault = lambda reply: next(sent) == 10 and os.kill(pid, signal.SIGKILL)
        assert "killed" in answer_of(service.compare([ask])).error
        server.fault = lambda reply: None
        until(lambda: not service.pool.residents())
        assert answer_of(service.compare([ask])).token_ids == good.token_ids

        server.etag = '"second"'
        assert "changed while it was in use" in answer_of(service.compare([ask], "a visitor")).error
        until(lambda: not service.pool.residents())
        assert answer_of(service.compare([ask])).token_ids == good.token_ids
