"""Reading registry.yaml: what it means, and how each mistake is told."""

from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from stepscope.catalog import dump_registry, load_registry, shipped_registry
from stepscope.catalog.errors import RegistryError, SourceError
from stepscope.catalog.registry.file import parse_options
from stepscope.catalog.sources import parse_source

SHIPPED = shipped_registry().read_text("utf-8")
ONE = "runs:\n  - id: r\n    checkpoints:\n      - id: a\n        source: x\n"  # lines 2 to 6


def test_fields_are_inherited_overruled_and_cancelled(registry, tmp_path):
    stated = registry("""
        ram: 12
        idle_timeout: 15 minutes
        runs:
          - label: My Run
            template: alpaca
            n_head: 12
            stages:
              - {id: pre, checkpoints: [out/ckpt_5.pt]}
              - id: sft
                kind: Chat
                checkpoints:
                  - {source: hf://a/b@c/d.pt, label: no, step: 021400, lr: 6e-4, tokens_seen: 1.5B, n_head: }
    """)
    first, second = stated.runs[0].checkpoints
    assert (stated.ram, stated.idle_timeout, stated.runs[0].id) == (12e9, 900, "my-run")
    assert (first.id, first.source, first.kind) == ("ckpt_5", str(tmp_path / "out/ckpt_5.pt"), "completer")
    assert (first.n_head, second.n_head, second.template, second.kind) == (12, None, "alpaca", "chat")
    assert (second.label, second.step, second.lr, second.tokens_seen) == ("no", 21400, 6e-4, 1.5e9)


@pytest.mark.long
@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        (ONE + "        lable: A", 7, "Did you mean 'label'"),
        (ONE + "        kind: caht", 7, "Did you mean 'chat'"),
        (ONE + "        template: alpaka", 7, "Did you mean 'alpaca'"),
        (ONE + "        step: 3.000", 7, "Write it like 3000"),
        (ONE + "        step: -1", 7, "greater than or equal to 0"),
        (ONE + "        expert_cache: lots", 7, "write it like 12GB"),
        (ONE + "        expert_cache: 400000000", 7, "a bare number means GB"),
        (ONE + "        expert_cache: 4" + "-" * 9000, 7, "write it like 12GB"),
        (ONE + "        note: *" + "a" * 9000, 7, "Define it first"),
        (ONE + "        opt_in: maybe", 7, "neither true nor false"),
        (ONE + "        loader: model.py", 7, "like model.py:load"),
        (ONE + "        stage: sft", 7, "has no stage 'sft'"),
        (ONE + "        source: y", 7, "already set on line 6"),
        (ONE + "        note: Note: this", 7, "in quotes"),
        (ONE + "        note: 'open\n\n", 7, "quotes and brackets are closed"),
        (ONE + "\tnote: x", 7, "spaces, not tabs"),
        (ONE + "        note: !!python/name:os.system", 7, "tags are not supported"),
        (ONE + "        probes: [a]", 7, "name: attribute.path"),
        (ONE + "        probes:\n          a: f(1)", 8, "no calls"),
        (ONE + "        probes: {a: b[c]}", 7, "contains '[' in quotes"),
        (ONE + "        remote: openai", 6, "a server's address"),
        (ONE + "        remote_model: m", 7, "Add `remote: openai`"),
        (ONE + "        api_key_env: sk-secret", 7, "name of a variable"),
        (ONE + "      - {id: a, source: y}", 7, "already used on line 5"),
        (ONE + "      - {id: b, source: y, aliases: [a]}", 7, "already used on line 5"),
        (ONE + "      - {id: b}", 7, "Add `source:`"),
        (ONE + "      - s3://b/m", 7, "Use a path"),
        (ONE + "      - hf://a/m/../../x", 7, "hf://owner/repo"),
        (ONE + "      - {source: hf://a/m, trust_remote_code: true}", 7, "hf://a/m@COMMIT"),
        (ONE + "      - {source: 'http://127.0.0.1:1/secret', remote: openai}", 7, "needs an id"),
        (ONE + "default_model: aa", 7, "Did you mean 'a'"),
        (ONE + "max_resident: 0", 7, "greater than or equal to 1"),
        (ONE + "---\nruns: []", 8, "second YAML document"),
        ("runs:\n  id: r", 2, "Start each item with a dash"),
        ("runs:\n  - id: r", 3, "Give it `checkpoints:`"),
        ("title: x", 1, "Add `runs:`"),
        ("title: " + "[" * 100_000, 2, "nested more than 16 deep"),
        ("title: @" + "{a" * 400_000, 2, "not valid YAML"),  # finding the cure once took quadratic time
        ("title: &a [*a]", 2, "nested more than 16 deep"),
        (
            "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 10}]\n" for n in range(30)),
            2,
            "100,000",
        ),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_mistake_names_its_line_and_the_fix(registry, text, line, words):
    with pytest.raises(RegistryError) as mistake:
        registry(text)
    assert f"registry.yaml, line {line}: " in str(mistake.value)
    assert words in str(mistake.value)
    assert len(str(mistake.value)) < 1000
    assert not [word for word in ("\n", "secret") if word in str(mistake.value)]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "Start the file with `version: 1`"),
        (b"version: 2\nnew_key: 1", "Upgrade Stepscope"),
        (b"version: 1\ntitle: The run of last week\x01", "line 2: this holds a control character"),
        (b"#" * 1_000_001, "over 1 MB"),
    ],
    ids=lambda value: str(value[:20]),
)
def test_files_that_are_no_registry(tmp_path, content, words):
    (tmp_path / "r.yaml").write_bytes(content)
    with pytest.raises(RegistryError, match=words):
        load_registry(tmp_path / "r.yaml")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
def test_however_it_was_saved(registry, tmp_path, encoding):
    text = ONE + "        note: Café “one”\n"
    (tmp_path / "r.yaml").write_bytes(f"version: 1\n{text}".replace("\n", " \r\n").encode(encoding))
    assert load_registry(tmp_path / "r.yaml") == registry(text)


def test_pasted_from_a_web_page(registry, tmp_path):
    text = ONE + "        label: The first one\n        note: Not words yet.\n"
    (tmp_path / "r.yaml").write_text(f"```yaml\nversion: 1\n{text}```".replace(" ", "\xa0"), "utf-8")
    assert load_registry(tmp_path / "r.yaml") == registry(text)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"nhead": "1"}, "Did you mean 'n_head'"),
        ({"id": "x"}, "in a registry file"),
        ({"probes": "a"}, "rank="),
    ],
)
def test_a_mistaken_option(options, words):
    with pytest.raises(RegistryError, match=words):
        parse_options(options)


@pytest.mark.parametrize(
    "text",
    [
        "hf://a/b",
        "hf://models/a/b/c.gguf",
        "hf://a/b@step1/c/d.pt",
        "hf://a/b@refs/pr/3/c",
        "hf://a/b@feature%2Fx/c",
        "https://huggingface.co/a/b/resolve/v1/c%20d.gguf?download=true",
        "https://hf.co/a/b/tree/refs%2Fpr%2F3",
    ],
)
def test_a_hub_source_means_what_it_means_to_huggingface_hub(text):
    from huggingface_hub.utils import parse_hf_uri

    ours, theirs = parse_source(text), parse_hf_uri(text)
    assert (ours.repo, ours.revision, ours.path) == (theirs.id, theirs.revision, theirs.path_in_repo)
    assert parse_source(str(ours)) == ours


def test_a_data_set_is_no_model():
    with pytest.raises(SourceError, match="not datasets"):
        parse_source("hf://datasets/a/b")


def test_the_shipped_registry(catalog):
    entries = {entry.id: entry for run in load_registry(shipped_registry()).runs for entry in run.checkpoints}
    assert all(Path(entry.source).is_dir() for entry in entries.values() if entry.run == "demo")
    for kind, steps in {"completer": (0, 750, 3000, 13000, 19073), "chat": (0, 25, 100, 700, 2937)}.items():
        found = [entries[f"{kind}-{name}"] for name in ("v0", "v1", "v2", "v3", "final")]
        assert [(e.step, e.kind, e.n_head, e.template) for e in found] == [
            (n, kind, 12, "alpaca") for n in steps
        ]


@pytest.mark.long
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=150)
@given(
    st.lists(
        st.tuples(st.floats(0, 1), st.integers(0, 30), st.text("{}[]:,&*!|>'\"#-?~\n é²\x85", max_size=3)),
        max_size=3,
    )
)
def test_a_mangled_registry_reads_and_round_trips_or_gets_a_one_line_error(tmp_path, edits):
    path, text = tmp_path / "r.yaml", SHIPPED
    for where, removed, inserted in edits:
        at = int(where * len(text))
        text = text[:at] + inserted + text[at + removed :]
    path.write_text(text, "utf-8")
    try:
        stated = load_registry(path)
    except RegistryError as error:
        assert ", line " in str(error)
        assert "\n" not in str(error)
    else:
        path.write_text(dump_registry(stated), "utf-8")
        assert load_registry(path).model_dump() == stated.model_dump()
