"""What a stranger's log may cost."""

import asyncio

import pytest
from starlette.requests import Request

from engines.errors import Busy, UserError
from stepscope.curves import LogError, isolated_read, read_log
from stepscope.features.compare import curve

CSV = b"step,loss\n1,3\n2,2\n"


def request(visitor, arrived=None, length=b"18"):
    async def receive():
        if arrived:
            await arrived.wait()
        return {"type": "http.request", "body": CSV}

    headers = [(b"content-type", b"application/octet-stream"), (b"content-length", length)]
    return Request({"type": "http", "headers": headers, "client": (visitor, 1), "query_string": b""}, receive)


@pytest.fixture(autouse=True)
def in_this_process(monkeypatch):
    monkeypatch.setattr(curve, "read_isolated", lambda path, limit: read_log(path))


@pytest.fixture
def store():
    return curve.Uploads()


def test_a_log_that_needs_too_much_memory_or_time_is_refused(tmp_path, monkeypatch):
    (tmp_path / "a.json").write_text("[" + "[]," * 10_000_000 + "[]]")
    monkeypatch.setattr(isolated_read, "MAX_MEMORY", 300_000_000)
    with pytest.raises(LogError, match=r"within 0\.3 GB of memory"):
        isolated_read.read_isolated(tmp_path / "a.json", 10**8)
    monkeypatch.setattr(isolated_read, "MAX_SECONDS", 0.01)
    with pytest.raises(LogError, match="seconds to read"):
        isolated_read.read_isolated(tmp_path / "a.json", 10**8)


def test_refusals_come_before_the_body(store):
    async def crowd():
        arrived = asyncio.Event()
        with pytest.raises(UserError, match="the limit is 100 MB"):
            await store.add(request("a", arrived, b"100000001"))
        slow = [asyncio.create_task(store.add(request("a", arrived))) for _ in range(2)]
        await asyncio.sleep(0)
        with pytest.raises(Busy):
            await store.add(request("a", arrived))
        await store.add(request("b"))
        arrived.set()
        return await asyncio.gather(*slow)

    assert [store.kept.get(key)[0] for key in asyncio.run(crowd())] == ["log", "log"]


@pytest.mark.parametrize(
    ("limit", "value", "kept"), [("KEPT", 64, 9), ("KEPT", 4, 4), ("KEPT_POINTS", 10, 5)]
)
def test_one_visitor_cannot_push_out_anothers_log(monkeypatch, limit, value, kept):
    monkeypatch.setattr(curve, limit, value)
    store = curve.Uploads()
    keys = [asyncio.run(store.add(request(visitor))) for visitor in "a" + "b" * 12]
    for key in keys[1 : 1 - kept]:
        with pytest.raises(UserError, match="no longer kept"):
            store.kept.get(key)
    assert all(store.kept.get(key) for key in [keys[0], *keys[1 - kept :]])
