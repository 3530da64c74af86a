import time

import httpx
import pytest

from engines.errors import Busy, UserError
from stepscope.components.sync import State, visits
from stepscope.components.sync.messages import Edit, SyncRequest
from stepscope.components.sync.visit import AWAY_SECONDS, MAX_BYTES
from stepscope.service.visitors import Quota
from tests.support.visiting import client


def arrive(store, key, visitor, weight=0):
    one, _ = store.find(request(key), visitor)
    one.reserve(weight)
    return one


def request(key, **more):
    return SyncRequest(key=key * 16, load=1, browser="one", root="/", **more)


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


def test_work_stops_only_once_the_visitor_has_gone():
    visit = arrive(visits.Visits(), "a", "1.1.1.1 one")
    job = State(visit, {}).start(lambda job: None)
    visit.seen = time.monotonic() - 30
    assert not job.stopped.is_set()
    visit.seen = time.monotonic() - AWAY_SECONDS - 1
    assert job.stopped.is_set()


def test_an_earlier_load_never_takes_a_visit_back():
    store = visits.Visits()
    store.find(request("a").model_copy(update={"load": 2}), "1.1.1.1 one")
    with pytest.raises(visits.Superseded):
        store.find(request("a"), "1.1.1.1 one")


def test_a_form_a_link_and_all_that_a_state_holds_are_counted():
    visit = arrive(visits.Visits(), "a", "1.1.1.1 one")
    state = visit.states["one"] = State(visit, {"prompt": "a" * 1_000_000})
    state.unpacked = [Edit(now="b" * 1_000_000)]
    visit.links["other"] = {"prompt": ["c" * 1_000_000]}
    visit.weigh()
    assert 3_000_000 < visit.weight < 3_100_000


def test_a_link_or_a_text_past_its_limit_is_refused(site):
    tab = client(site, "compare", model=["demo-30", "demo-100"], prompt="a" * 3_500_000)
    assert "This link is too long to open" in tab.words
    assert len(tab.props[tab.find("Your words")]["value"]) < 100
    tab.fill("Your words", "a" * 200_001)
    tab.press("Compare")
    assert "That text is too long" in tab.words
    assert not tab.replies
    assert len(tab.props[tab.find("Your words")]["value"]) == 200_001


def test_the_65th_page_at_one_address_is_told_to_wait(site):
    http = httpx.Client(
        base_url=site.url, transport=httpx.HTTPTransport(local_address="127.0.2.1"), timeout=60
    )
    components = http.get("/config").json()["components"]
    wire = next(one["id"] for one in components if "exchange" in one["props"].get("server_fns", ()))
    call = {"component_id": wire, "fn_name": "exchange", "session_hash": "stepscope"}
    answers = [
        http.post("/gradio_api/component_server/", json=call | {"data": request(f"{n:02}").model_dump()})
        for n in range(65)
    ]
    assert [answer.status_code for answer in answers] == [200] * 64 + [429]
    assert "try again in a minute" in answers[-1].json()["error"]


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
