import json
from dataclasses import replace

import pytest

from engines.errors import Busy, UserError
from engines.events import Done, Token
from stepscope.components import timeline
from stepscope.service import Answer, make_ask, sweep
from stepscope.service.batch import Batch, RecentStore
from stepscope.service.batch.store import StoredAnswer
from stepscope.service.settings import home
from tests.support.helpers import endless, until
from tests.support.hub_standin import HubStandin
from tests.support.odd_checkpoints import copy_of, events_of, run_diff, run_timeline

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("own_home")]


def registry_of(folder, **sources):
    entries = [{"id": name, "source": str(source)} for name, source in sources.items()]
    (folder / "registry.yaml").write_text(
        json.dumps({"version": 1, "runs": [{"id": "run", "checkpoints": entries}]})
    )
    return folder / "registry.yaml"


def test_each_checkpoint_writes_what_it_writes_alone_and_without_probabilities(service):
    made, models = service(max_resident=1), ["demo-100", "demo-chat-400", "demo-chat-400"]
    channels = run_timeline(made, models, "Speak as ROMEO.", max_tokens=30)
    assert (
        len({channel.seed for channel in channels}) == 1
        and channels[0].text != channels[1].text == channels[2].text
    )
    assert all(
        token.chosen and len(token.alternatives) == 5 for channel in channels for token in channel.tokens
    )
    for channel in channels[1::-1]:
        alone = Answer(channel.model)
        ask = make_ask(channel.model, "Speak as ROMEO.", {"max_tokens": 30}, seed=channel.seed)
        for _, event in events_of(made.compare([ask])):
            alone.absorb(event)
        assert (channel.text, channel.token_ids) == (alone.text, alone.token_ids)
    assert not (home() / "replies").exists()  # no seed was given


def test_five_samples_differ_and_run_even_where_a_visitor_may_ask_for_only_two(service, monkeypatch):
    monkeypatch.setenv("STEPSCOPE_MAX_PER_VISITOR", "2")
    channels = run_timeline(service(), ["demo-300"], samples=5, seed=7)
    assert [channel.seed for channel in channels] == [7, 8, 9, 10, 11] and len(
        {channel.text for channel in channels}
    ) == 5


def test_the_cache_answers_only_for_the_same_weights_prompt_and_settings(service, tmp_path):
    registry = registry_of(tmp_path, mine=copy_of(300, tmp_path / "mine"))
    made = service(registry=registry)

    def ask(using=made, **changes):
        return run_timeline(using, ["mine"], **{"seed": 3} | changes)[0]

    first, restarted = ask(), service(registry=registry)
    again = ask(restarted)
    assert (first.cached, again.cached) == (False, True) and not restarted.pool.residents()
    assert (again.tokens, again.started, again.ready) == (first.tokens, first.started, first.ready)
    assert again.done.tokens_per_second is None
    changes = {"prompt": "ROMEO:", "seed": 4, "temperature": 0.7, "top_k": 9, "max_tokens": 11, "stop": ["e"]}
    assert not any(ask(**{name: value}).cached for name, value in changes.items())
    assert not ask(service(registry=registry, options={"kind": "chat", "template": "alpaca"})).cached
    others = [service(registry=registry, options=o) for o in ({"precision": "float32"}, {"context": "16"})]
    assert len({Batch(one, RecentStore()).present_key(one.entry("mine")) for one in (made, *others)}) == 3

    for kept in (home() / "replies").iterdir():
        assert b"ROMEO" not in kept.read_bytes()
        kept.write_bytes(kept.read_bytes()[:40])
    assert (ask().cached, ask().cached) == (False, True)

    copy_of(3000, tmp_path / "mine")
    retrained = ask()
    assert not retrained.cached and retrained.text != first.text


def test_the_cache_keeps_to_its_size(tmp_path, monkeypatch):
    monkeypatch.setenv("STEPSCOPE_HOME", str(tmp_path))
    cache = RecentStore(max_bytes=1000)
    for number in range(100):
        cache.write("key", {str(number): StoredAnswer("a")})
    assert 500 < sum(path.stat().st_size for path in (tmp_path / "replies").iterdir()) <= 1000
    assert not cache.read("key", ["0"])


def test_a_reply_that_was_stopped_is_not_cached(service):
    made = service()
    plan = timeline.plan(made, ["demo-100"], "ROMEO:", {"seed": 1})
    stream = timeline.start(made, replace(plan, requests=[[endless(plan.requests[0][0])]]), "someone")
    for batch in stream.batches():
        if any(isinstance(event, Token) for _, event in batch):
            stream.cancel()
    assert not (home() / "replies").exists()


def test_the_next_is_downloaded_while_this_one_speaks_and_leaving_ends_it_all(service, tmp_path, monkeypatch):
    with HubStandin() as hub:
        for step in (100, 300, 1000):
            hub.add(f"owner/step{step}", copy_of(step, tmp_path / str(step)))
        for name, value in {
            "HF_ENDPOINT": hub.url,
            "MODELS_DIR": tmp_path / "models",
            "HF_HUB_OFFLINE": 0,
        }.items():
            monkeypatch.setenv(name, str(value))
        sources = {f"s{step}": f"hf://owner/step{step}" for step in (100, 300, 1000)}
        made = service(registry=registry_of(tmp_path, **sources), max_resident=1)
        assert (
            made.catalog.download_size(made.entry("s300"))
            == (tmp_path / "300/model.safetensors").stat().st_size
        )

        plan = timeline.plan(made, list(sources), "ROMEO:", {}, samples=5)
        plan = replace(plan, requests=[list(map(endless, requests)) for requests in plan.requests])
        stream = timeline.start(made, plan, "someone")
        until(lambda: made.catalog.is_local(made.entry("s300")))
        assert [resident.entry.id for resident in made.pool.residents()] == ["s100"]
        stream.cancelled[0].set()
        endings = {
            channel: event.finish_reason for channel, event in events_of(stream) if isinstance(event, Done)
        }
        assert endings == dict.fromkeys(range(15), "cancelled")
        assert not any("step1000" in seen.path for seen in hub.requests)


def test_another_visitor_is_served_in_the_middle_of_a_timeline(service):
    made = service(max_resident=1)
    models = ["demo-0", "demo-30"] * 12
    stream = timeline.start(made, timeline.plan(made, models, "ROMEO:", {"max_tokens": 200}), "first")
    until(made.pool.residents)
    assert run_timeline(made, ["demo-3000"])[0].done.finish_reason == "length"
    stream.cancel()
    assert events_of(stream)[-1] == (23, Done("cancelled"))


def test_a_visitor_may_run_only_so_many_at_once(service):
    made = service()

    def start(visitor):
        return sweep.Sweep(made, 1, visitor).start(lambda sweep: until(sweep.check))

    streams = [start("greedy") for _ in range(4)]
    with pytest.raises(Busy, match="You have 4"):
        start("greedy")
    for stream in [*streams, start("another")]:
        stream.cancel()
        events_of(stream)
    stream = start("greedy")
    stream.cancel()
    assert events_of(stream) == [(0, Done("cancelled"))]


def test_a_curve_is_measured_around_checkpoints_that_cannot_give_one(service, lab_registry):
    made = service(registry=lab_registry)
    start, broken, far, end = run_timeline(made, ["bare-0", "broken", "far", "bare-3000"], measure=True)
    direct = run_diff(made, ["bare-3000"], timeline.fixed_text())["results"][0]
    assert start.measured.bits_per_byte > end.measured.bits_per_byte
    assert end.measured.bits_per_byte == pytest.approx(direct["bits_per_byte"], rel=1e-3)
    assert "truncated" in broken.error and "truncated" in broken.measured.error
    assert far.text == "Hello from afar." and "another server" in far.measured.error


@pytest.mark.parametrize(
    ("more", "words"),
    [
        ({"samples": 6}, "from 1 to 5"),
        ({"max_tokens": 1025}, "up to 1,024"),
        ({"prompt": ["a"]}, "must be text"),
    ],
)
def test_too_much_is_refused(service, more, words):
    with pytest.raises(UserError, match=words):
        run_timeline(service(), ["demo-0"], **more)
