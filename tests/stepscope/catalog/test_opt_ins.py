"""The fields by which an owner allows something costly, risky or far away."""

import pytest

from engines.spec import Facts
from stepscope.catalog import Catalog, UnknownModel, dump_registry, load_registry, shipped_registry
from stepscope.catalog.errors import Missing, RegistryError, SourceError
from tests.stepscope.catalog.making import CONFIG, entries, fetch, gguf_files, ids, model, write

HUGE = """
    runs:
      - id: both
        checkpoints:
          - {id: small, source: hf://a/small}
          - {id: huge, aliases: [big], source: hf://a/huge, opt_in: yes}
"""
CODE = {"modeling_x.py": "raise SystemExit", "parts/layers.py": ""}


def test_opt_in_is_offered_only_when_named(catalog):
    unnamed = catalog(yaml=HUGE)
    assert ids(unnamed) == ["small"]
    with pytest.raises(UnknownModel):
        unnamed.get("huge")
    assert unnamed.add("big").id == "huge"
    for named in (
        catalog("huge", yaml=HUGE),
        catalog("both", yaml=HUGE),
        catalog(yaml=HUGE, default_model="big"),
        catalog(yaml=HUGE, options={"opt_in": "false"}),
    ):
        assert ids(named) == ["small", "huge"]


def test_a_setting_that_names_an_opt_in_says_so(catalog):
    opened = catalog(yaml=HUGE + "    preload: [huge]")
    assert opened.registry.preload == ()
    assert "huge is opt_in" in opened.problems[0]


def test_kimi_is_shipped_but_not_offered(tmp_path, hub):
    shipped = load_registry(shipped_registry())
    assert "kimi" not in [run.id for run in Catalog(shipped, home=tmp_path).registry.runs]
    kimi = Catalog(shipped, ["kimi-2.6"], home=tmp_path).get("kimi-2.6")
    assert kimi.expert_cache
    assert "cannot chat" in kimi.note
    assert not hub.requests


@pytest.mark.parametrize("by_url", [False, True])
def test_a_model_with_an_expert_cache_is_never_downloaded(catalog, hub, by_url):
    hub.add("a/moe", gguf_files("Q2/moe.gguf", shards=3))
    source = hub.file_url("a/moe", "Q2/moe-00002-of-00003.gguf") if by_url else "hf://a/moe/Q2"
    for opened in (
        catalog(source, options={"expert_cache": "400MB"}),
        catalog(options={"expert_cache": "400MB"}),
    ):
        entry = opened.add(source)
        assert entry.expert_cache == 400_000_000
        assert not opened.is_local(entry)
        with pytest.raises(SourceError, match="never downloaded whole"):
            fetch(opened, source)
    assert hub.downloaded() == []


def test_facts_read_by_range_reach_the_entry(catalog):
    opened = catalog(yaml="runs: [{id: r, checkpoints: [{source: hf://a/m, expert_cache: 1}]}]")
    opened.learn_facts(opened.get("m"), Facts("gguf", parameters=7, kind="chat"), 99)
    opened.refresh()
    assert (opened.get("m").parameters, opened.get("m").kind, opened.get("m").size) == (7, "chat", 99)


def test_download_at_start_passes_over_an_expert_cache(catalog):
    opened = catalog(
        yaml="download: [m]\nruns: [{id: r, checkpoints: [{source: hf://a/m, expert_cache: 1}]}]"
    )
    assert opened.registry.download == ()
    assert "expert_cache" in opened.problems[0]


def test_options_describe_the_sources_that_come_with_them(catalog, tmp_path):
    opened = catalog(write(tmp_path / "mine", model()), yaml=HUGE, options={"n_head": "2", "precision": "q8"})
    assert [(entry.n_head, entry.precision) for entry in entries(opened)] == [(2, "q8"), (None, "q8")]
    assert catalog("small", yaml=HUGE, options={"n_head": "2"}).get("small").n_head == 2


def test_code_is_fetched_only_when_trusted_and_pinned(catalog, hub):
    commit = hub.add("a/own", model(**CODE))
    assert not fetch(catalog(f"hf://a/own@{commit}")).trust_remote_code
    assert not CODE.keys() & hub.downloaded()
    trusting = {"trust_remote_code": "true"}
    for source in ("hf://a/own", f"hf://a/own@{commit[:8]}"):
        with pytest.raises(RegistryError, match="must pin the commit"):
            catalog(source, options=trusting)
    with pytest.raises(RegistryError, match="must pin the commit"):
        fetch(catalog(yaml=HUGE, options=trusting), "small")
    spec = fetch(catalog(f"hf://a/own@{commit}", options=trusting))
    assert spec.trust_remote_code
    assert (spec.path / "parts/layers.py").exists()


@pytest.mark.parametrize("on_hub", [False, True])
def test_no_weights_needs_init_random(catalog, hub, tmp_path, on_hub):
    held = {"config.json": CONFIG, "tokenizer.json": "{}"}
    hub.add("a/bare", held)
    source = "hf://a/bare" if on_hub else write(tmp_path / "bare", held)
    with pytest.raises(Missing, match=r"no weights.*init: random"):
        catalog(source)
    assert ids(catalog(source, options={"init": "random"})) == ["bare"]


def test_a_remote_server_is_never_asked_or_named(catalog, hub):
    address = f"{hub.url}/secret-route"
    opened = catalog(
        yaml=f"""
        download: [a]
        runs:
          - {{source: "{address}", remote: openai, remote_model: found}}
          - id: listed
            source: {address}
            remote: openai
            checkpoints: [{{remote_model: a}}, {{remote_model: b, kind: completer}}]
        """
    )
    opened.refresh()
    found = entries(opened)
    assert [(e.id, e.label, e.kind) for e in found] == [
        ("found", "found", "chat"),
        ("a", "a", "chat"),
        ("b", "b", "completer"),
    ]
    assert len(set(map(opened.key, found))) == 3
    for entry in found:
        assert (opened.duplicates(entry), opened.weight_bytes(entry), opened.is_local(entry)) == (
            (),
            None,
            True,
        )
    with pytest.raises(SourceError, match=r"^a runs on another server"):
        fetch(opened, "a")
    assert ids(catalog(address, options={"remote": "nanochat"})) == ["remote"]
    assert (opened.registry.download, opened.problems, hub.requests) == ((), [], [])


def test_the_fields_survive_a_dump(registry, tmp_path):
    stated = registry("""
        runs:
          - id: r
            probes:
              rank: rank_levels[active_rank_idx]
              error: pid_controller.prev_err
            checkpoints:
              - {source: x, trust_remote_code: true, init: random, opt_in: true}
              - {source: y.gguf, expert_cache: 400MB, expert_disk: 1.5GiB, probes: }
              - {id: z, source: "http://127.0.0.1:1/v1", remote: openai, api_key_env: MY_KEY, probes: }
    """)
    first = stated.runs[0].checkpoints[0]
    assert first.probes == (("rank", "rank_levels[active_rank_idx]"), ("error", "pid_controller.prev_err"))
    (tmp_path / "again.yaml").write_text(dump_registry(stated))
    assert load_registry(tmp_path / "again.yaml") == stated


def test_probes_as_an_option(catalog, tmp_path):
    opened = catalog(write(tmp_path / "m", model()), options={"probes": "rank=levels[at], error=pid.err"})
    assert fetch(opened).probes == (("rank", "levels[at]"), ("error", "pid.err"))
