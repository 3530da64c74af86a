import json
import re
import resource
import shutil
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import httpx
import pytest

from engines.errors import UserError
from scripts.launching import App
from stepscope.features.blind.rounds import FAILED, FILE, REPLY_TOKENS, BlindTest
from stepscope.service import Service, Settings, make_ask, status
from stepscope.service.database import StorageError
from stepscope.service.settings import home
from tests.support.helpers import DEMO, until
from tests.support.visiting import client

pytestmark = pytest.mark.slow

PAIR = ["demo-100", "demo-3000"]
TELLING = re.compile(r"demo-|Toy|step \d|llama|torch|float|completer|loading|\d MB", re.IGNORECASE)


@pytest.fixture
def service(tmp_path, monkeypatch):
    monkeypatch.setenv("STEPSCOPE_HOME", str(tmp_path))
    with Service(Settings(threads=1)) as service:
        yield service


@pytest.fixture
def copy(service, tmp_path):
    shutil.copytree(DEMO / "pretrain" / "checkpoint-30", tmp_path / "model")
    shutil.copy(DEMO / "pretrain" / "tokenizer.json", tmp_path / "model")
    return service.catalog.add(str(tmp_path / "model"))


def play(test, entries):
    return test.finish(test.start(entries, "ROMEO:", "someone"))


def deal(app):
    tab = client(app, "blind")
    tab.fill("Checkpoints", PAIR)
    tab.press("Start a round")
    assert "Which reply is better?" in tab.wait()
    return tab


def test_sides_are_random_the_reveal_is_true_and_the_votes_make_the_ratings(service):
    test, entries = BlindTest(service), [service.entry("demo-0"), service.entry("demo-chat-400")]
    sides, rounds = set(), 0
    while len(sides) < 2 or rounds < 6:
        replies, rounds = play(test, entries), rounds + 1
        revealed = test.vote(replies["round"], "both_bad")
        side = "a" if revealed["a"] == "demo-chat-400" else "b"
        sides.add(side)
        assert rounds < 40
    ask = make_ask("demo-chat-400", "ROMEO:", {"max_tokens": REPLY_TOKENS}, seed=revealed["seed"])
    events = [event for batch in service.compare([ask]).batches() for _, event in batch]
    assert "".join(getattr(event, "text", "") for event in events).strip()[:10] == replies[side][:10]

    assert [row["value"] for row in test.ratings()["ratings"]] == pytest.approx([1000, 1000])
    revealed = test.vote(play(test, entries)["round"], "b")
    best, worst = test.ratings()["ratings"]
    assert (best["model"], best["won"], worst["lost"], best["both_bad"]) == (revealed["b"], 1, 1, rounds)
    assert best["low"] < worst["value"] < best["value"] < best["high"]


def test_a_round_takes_one_vote_however_many_are_sent_at_once(service):
    test = BlindTest(service)
    key = play(test, [service.entry(model) for model in PAIR])["round"]
    with ThreadPoolExecutor(8) as threads:
        outcomes = list(threads.map(lambda vote: test.vote(key, vote), ["a", "b", "tie", "both_bad"] * 2))
    assert sum(outcome["counted"] for outcome in outcomes) == test.ratings()["votes"] == 1
    assert len({outcome["vote"] for outcome in outcomes}) == 1
    with pytest.raises(UserError, match="not known here"):
        test.vote("another", "a")


def test_a_round_is_reopened_only_with_the_words_that_its_models_wrote(service):
    played = play(BlindTest(service), [service.entry(model) for model in PAIR])
    restarted, secret = BlindTest(service), played["secret"]
    assert restarted.reopen(secret, "ROMEO:", played["a"], played["b"]) == (played, {})
    with pytest.raises(UserError, match="not known here"):
        restarted.reopen(secret, "ROMEO:", played["b"], played["a"])
    revealed = restarted.vote(played["round"], "a")
    assert restarted.reopen(secret, "ROMEO:", played["a"], played["b"])[1]["a"] == revealed["a"]


def test_votes_follow_the_weights_and_a_failure_names_nobody(service, copy, tmp_path):
    test, entries = BlindTest(service), [copy, service.entry("demo-100")]
    test.vote(play(test, entries)["round"], "a")
    shutil.copy(DEMO / "pretrain" / "checkpoint-3000" / "model.safetensors", tmp_path / "model")
    test.vote(play(test, entries)["round"], "tie")
    found = {row["model"]: (row["won"] + row["lost"], row["tie"]) for row in test.ratings()["ratings"]}
    assert found == {"demo-30": (1, 0), "demo-100": (1, 1), copy.id: (0, 1)}

    (tmp_path / "model" / "model.safetensors").write_bytes(b"broken")
    with pytest.raises(UserError) as failure:
        play(test, entries)
    assert str(failure.value) == FAILED


def test_two_projects_with_one_name_share_no_ratings(service, tmp_path):
    def project(name, steps):
        for place, step in zip((1, 2), steps, strict=True):
            folder = shutil.copytree(
                DEMO / f"pretrain/checkpoint-{step}", tmp_path / name / f"out/checkpoint-{place}"
            )
            shutil.copy(DEMO / "pretrain" / "tokenizer.json", folder)
        (tmp_path / "none.yaml").write_text(
            "version: 1\nruns: [{id: x, checkpoints: [{id: x, source: hf://a/b}]}]"
        )
        return Service(Settings(sources=(str(tmp_path / name / "out"),), registry=tmp_path / "none.yaml"))

    with project("first", (30, 100)) as first, project("second", (300, 1000)) as second:
        test = BlindTest(first)
        test.vote(play(test, [first.entry("out-1"), first.entry("out-2")])["round"], "a")
        assert (test.ratings()["votes"], BlindTest(second).ratings()) == (1, {"votes": 0, "ratings": []})


def test_one_visitor_cannot_outvote_many(service):
    test, entries = BlindTest(service), [service.entry(model) for model in PAIR]
    key = play(test, entries)["round"]
    with closing(sqlite3.connect(home() / FILE)) as connection, connection:
        (row,) = connection.execute("SELECT * FROM rounds WHERE id = ?", (key,))
        votes = [("a", row[-1])] * 50 + [("b", f"visitor {n}") for n in range(6)]
        rows = [(str(n), *row[1:-2], *vote) for n, vote in enumerate(votes)]
        connection.executemany(f"INSERT INTO rounds VALUES ({', '.join('?' * len(row))})", rows)
    best, worst = test.ratings()["ratings"]
    assert (best["won"], worst["won"]) == (6, 50)


def test_nothing_that_the_server_reports_names_a_rounds_players(service):
    play(BlindTest(service), [service.entry(model) for model in PAIR])
    service.meter.sample(service.pool.residents())
    told = [status.status(service), status.telemetry(service)]
    assert len(service.pool.residents()) == 2 and told[1]["ram"]["blind_bytes"] > 0
    assert not any(f'"{model}"' in json.dumps(told) for model in PAIR)
    assert {entry["state"] for entry in status.models(service)} == {"unloaded"}
    assert not service.unload(PAIR[0], "another")


def test_a_model_does_not_play_its_own_copy(service, copy):
    entries = [copy, service.entry("demo-30")]
    service.catalog.find_duplicates()
    with pytest.raises(UserError, match="two checkpoints that differ"):
        BlindTest(service).start(entries, "ROMEO:")


def test_a_damaged_file_of_votes_is_reported_and_kept(service, tmp_path):
    (tmp_path / FILE).write_bytes(b"not a database" * 100)
    with pytest.raises(StorageError, match=r"^Nothing could be saved in votes\.sqlite: it is damaged"):
        BlindTest(service).vote("any", "a")
    assert (tmp_path / FILE).read_bytes() == b"not a database" * 100


def test_a_full_disk_and_a_kill_in_mid_vote_lose_no_acknowledged_vote(service, tmp_path):
    acknowledged = []

    def vote(tabs):
        with suppress(httpx.TransportError):
            for tab in tabs:
                tab.press("A is better")
                acknowledged.extend([tab] * ("Your vote is counted" in tab.words))

    with App("--threads", 1, env={"STEPSCOPE_HOME": tmp_path}) as app:
        first, *tabs, _ = [deal(app) for _ in range(12)]
        limits = resource.prlimit(app.process.pid, resource.RLIMIT_FSIZE)
        # The journal is cut short.
        resource.prlimit(app.process.pid, resource.RLIMIT_FSIZE, (5000, limits[1]))
        vote([first])
        assert "Nothing could be saved" in first.words and not acknowledged
        assert "Toy" not in first.words and str(tmp_path) not in first.words
        resource.prlimit(app.process.pid, resource.RLIMIT_FSIZE, limits)
        vote([first])
        assert acknowledged == [first]

        voters = [threading.Thread(target=vote, args=(tabs[n::4],)) for n in range(4)]
        for voter in voters:
            voter.start()
        until(lambda: len(acknowledged) > 2)
        app.process.kill()
        for voter in voters:
            voter.join()

    restarted = BlindTest(service)
    assert restarted.ratings()["votes"] >= len(acknowledged)
    with closing(sqlite3.connect(tmp_path / FILE)) as connection:
        rounds = connection.execute("SELECT id, vote FROM rounds").fetchall()
    assert len(rounds) == 12
    assert [restarted.vote(key, "b")["counted"] for key, _ in rounds] == [vote is None for _, vote in rounds]
    with closing(sqlite3.connect(tmp_path / FILE)) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    assert b"ROMEO" not in (tmp_path / FILE).read_bytes()


@pytest.mark.parametrize(
    ("label", "value", "words"),
    [
        ("Checkpoints", ["demo-0", "demo-0"], "needs two players"),
        ("Checkpoints", ["demo-0", "assets/demo"], "needs two players"),
        ("Your words", "x" * 2001, "the limit is 2,000"),
        ("Your words", " ", "Type a few words"),
    ],
    ids=range(4),
)
def test_a_bad_round_is_refused(demo_app, label, value, words):
    tab = client(demo_app, "blind")
    tab.fill(label, value)
    tab.press("Start a round")
    assert words in tab.words


def test_another_run_can_be_chosen_while_a_round_awaits_its_vote(demo_app):
    tab = deal(demo_app)
    tab.fill("Players", "pythia-70m")
    tab.send()
    assert all(model.startswith("pythia") for model in tab.props[tab.find("Checkpoints")]["value"])
