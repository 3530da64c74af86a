import time

import pytest
from playwright.sync_api import expect

from engines.errors import Busy, UserError
from scripts.launching import App
from stepscope.components.sync import visits
from stepscope.components.sync.messages import Request
from stepscope.components.sync.visit import AWAY_SECONDS, MAX_BYTES
from stepscope.service.visitors import Quota
from tests.support.browsing import go, opened, visit
from tests.views.visiting import finished, replies


def arrive(store, key, visitor, weight=0):
    one, _ = store.find(request(key), visitor)
    one.reserve(weight)
    return one


def request(key, **more):
    return Request(key=key * 16, load=1, browser="one", root="/", **more)


def test_what_is_on_screen_is_never_evicted(monkeypatch):
    monkeypatch.setattr(visits, "BYTES_AT_ADDRESS", 100_000)
    store = visits.Visits()
    first = arrive(store, "a", "1.1.1.1 one", 60_000)
    with pytest.raises(Busy):
        arrive(store, "b", "1.1.1.1 two", 60_000)
    arrive(store, "c", "2.2.2.2 one", 60_000)
    assert store.find(request("a", drawn=1), "1.1.1.1 one")[0] is first
    first.seen = time.monotonic() - AWAY_SECONDS - 1
    arrive(store, "b", "1.1.1.1 two", 60_000)
    with pytest.raises(visits.Forgotten):
        store.find(request("a", drawn=1), "1.1.1.1 one")
    assert store.find(request("c", drawn=1), "2.2.2.2 one")
    with pytest.raises(UserError, match="holds as much as it can"):
        arrive(store, "d", "3.3.3.3 one", MAX_BYTES + 1)


def test_browsers_at_one_address_have_their_own_limits_within_the_addresss():
    quota = Quota(each=1, at_address=2, total=3, yours="yours", theirs="theirs")
    quota.take("1.1.1.1 one")
    quota.take("1.1.1.1 two")
    for visitor, refusal in (("1.1.1.1 one", "yours"), ("1.1.1.1 three", "theirs"), ("1.1.1.1", "theirs")):
        with pytest.raises(Busy, match=refusal):
            quota.take(visitor)
    quota.take("2.2.2.2 one")
    with pytest.raises(Busy, match="theirs"):
        quota.take("3.3.3.3")


def test_a_page_says_when_its_server_is_gone_and_gets_its_chat_back_after_a_restart(page):
    with App() as app:
        view = visit(page, app, model=["demo-30", "demo-1000"], prompt="ROMEO:", max_tokens=16)
        go(view)
        finished(view, 2)
        seen = replies(view)
        expect(view.locator(".machine h2")).to_have_text("The machine, live", use_inner_text=True)
    expect(page.locator(".offline")).to_contain_text("cannot be reached")
    expect(view.locator(".machine h2")).to_have_text("The machine, as last seen", use_inner_text=True)
    with App(port=app.port):
        expect(view).to_contain_text("The server no longer has your results")
        go(opened(page, "compare"))
        finished(view, 2)
        assert replies(view) == seen
