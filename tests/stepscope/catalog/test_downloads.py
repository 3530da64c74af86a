"""Every way in which a download can go wrong, against a Hub on loopback."""

import logging
import os
import resource
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from engines.io import http
from engines.io.files import RESERVE
from scripts.launching import ROOT
from stepscope.catalog import Cancelled
from stepscope.catalog.download import net
from stepscope.catalog.errors import DiskFull, Gated, Missing, Offline, SourceError
from tests.stepscope.catalog.making import CONFIG, entries, fetch, gguf_files, model, weights, write
from tests.support.helpers import until

FILES = model(rows=10_000)
WEIGHTS = FILES["model.safetensors"]  # 320 kB
SOURCE = "hf://a/m"


@pytest.fixture(autouse=True)
def repository(hub):
    hub.add("a/m", FILES)


def arrived(spec):
    return (spec.path / "model.safetensors").read_bytes() == WEIGHTS


def ranges(hub):
    return [seen.headers.get("range") for seen in hub.requests if seen.path.startswith("/cdn/")]


def test_only_what_is_needed_comes_and_progress_counts_it(catalog, hub):
    spare = (
        "pytorch_model.bin",
        "optimizer.pt",
        "onnx/model.onnx",
        "original/model.pth",
        "README.md",
        "x.py",
    )
    hub.add("a/m", FILES | dict.fromkeys(spare, "spare"))
    opened, seen = catalog(SOURCE), []
    entry = entries(opened)[0]
    assert (hub.downloaded(), opened.is_local(entry), opened.local_spec(entry)) == ([], False, None)
    assert opened.download_size(entry) == opened.weight_bytes(entry) == len(WEIGHTS)
    spec = fetch(opened, on_progress=seen.append)
    assert sorted(hub.downloaded()) == sorted(FILES)
    assert seen[-1].done == seen[-1].total == entry.size == sum(map(len, FILES.values()))
    assert arrived(spec)
    assert (opened.local_spec(entry), opened.download_size(entry)) == (spec, 0)


def test_shards_come_by_their_index(catalog, hub):
    names = [f"model-0000{n}-of-00002.safetensors" for n in (1, 2)]
    index = f'{{"weight_map": {{"a": "{names[0]}", "b": "{names[1]}"}}}}'
    held = {"config.json": CONFIG, "model.safetensors.index.json": index, names[0]: weights(name="a")}
    hub.add("a/lacking", held)
    with pytest.raises(Missing, match=f"lacks {names[1]}"):
        fetch(catalog("hf://a/lacking"))
    hub.add("a/whole", held | {names[1]: weights(name="b")})
    assert (fetch(catalog("hf://a/whole")).path / names[1]).exists()


@pytest.mark.parametrize("by_url", [False, True])
def test_a_split_gguf_comes_whole_whichever_shard_is_named(catalog, hub, by_url):
    shards, named = gguf_files(shards=3), "tiny-00002-of-00003.gguf"
    hub.add("a/g", shards | gguf_files("other.gguf"))
    spec = fetch(catalog(hub.file_url("a/g", named) if by_url else f"hf://a/g/{named}"))
    assert spec.path.name == "tiny-00001-of-00003.gguf"
    assert set(hub.downloaded()) == shards.keys()


def test_a_file_at_a_url_is_fetched_again_only_once_it_has_changed(catalog, hub):
    old = gguf_files()["tiny.gguf"]
    new = old[:-1] + bytes([old[-1] ^ 1])
    url = hub.file_url("a/g", "tiny.gguf")
    hub.add("a/g", {"tiny.gguf": old})
    first = fetch(catalog(url)).path.stat()
    assert fetch(catalog(url)).path.stat().st_mtime_ns == first.st_mtime_ns
    hub.add("a/g", {"tiny.gguf": new})
    assert fetch(catalog(url)).path.read_bytes() == new


def test_the_cache_is_shared_with_huggingface_hub_both_ways(catalog, hub, tmp_path, monkeypatch):
    from huggingface_hub import scan_cache_dir, snapshot_download

    ours = fetch(catalog(SOURCE)).path
    assert snapshot_download("a/m", cache_dir=tmp_path / "cache", local_files_only=True) == str(ours)
    assert not scan_cache_dir(tmp_path / "cache").warnings
    hub.add("a/theirs", model(1))
    theirs = snapshot_download("a/theirs", cache_dir=tmp_path / "cache", endpoint=hub.url)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert str(fetch(catalog("hf://a/theirs")).path) == theirs


def test_models_dir_says_where(catalog, monkeypatch, tmp_path):
    monkeypatch.setenv("MODELS_DIR", str(tmp_path / "big"))
    assert fetch(catalog(SOURCE)).path.is_relative_to(tmp_path / "big")


def test_a_line_that_keeps_dropping_resumes_each_time(catalog, hub):
    hub.fault("/cdn/", times=8, drop_after=30_000)
    assert arrived(fetch(catalog(SOURCE)))
    assert ranges(hub) == [None, *(f"bytes={30_000 * n}-" for n in range(1, 9))]


@pytest.mark.long
@pytest.mark.parametrize(
    "faults",
    [
        [{"drop_after": 1000}, {"ignore_range": True}],
        [{"drop_after": 1000, "corrupt": True}],
        [{"status": 403}],  # a signed address that expired
        [{"status": 503, "times": 3}],
        [{"status": 429, "headers": {"Retry-After": "0"}, "times": 3}],
        [{"status": 429, "headers": {"RateLimit": '"resolvers";r=0;t=0'}}],
        [{"status": 429, "headers": {"RateLimit": '"resolvers";r=80;t=900'}}],
    ],
)
def test_faults_that_pass(catalog, hub, faults):
    for fault in faults:
        hub.fault("/cdn/", **fault)
    assert arrived(fetch(catalog(SOURCE)))
    assert len(ranges(hub)) > 1


def test_a_stalled_connection_is_left(hub):
    hub.fault("/cdn/", stall_after=10)
    request = net.HttpRequest(hub.file_url("a/m", "model.safetensors"), "it")
    with net.opened(request, http.RetryPolicy(timeout=0.2, first_answer=60)) as (_, chunks):  # noqa: SIM117
        with pytest.raises(http.Transient, match="stopped answering"):
            list(chunks)


@pytest.mark.long
@pytest.mark.parametrize(
    ("fault", "error", "words", "attempts"),
    [
        ({"corrupt": True}, SourceError, "damaged twice", 2),
        ({"drop_after": 0}, Offline, "connection dropped", 5),
        ({"status": 500}, Offline, r"server failed \(500\)", 5),
        ({"status": 429, "headers": {"Retry-After": "9000"}}, Offline, "too many requests.*HF_TOKEN", 1),
        ({"status": 404}, Missing, "not found", 1),
        ({"status": 401}, Gated, "HF_TOKEN", 1),
        ({"status": 402, "headers": {"X-Error-Code": "EgressLimitReached"}}, Gated, "allowance", 1),
    ],
)
def test_faults_that_last(catalog, hub, tmp_path, fault, error, words, attempts):
    hub.fault("/cdn/", times=attempts, **fault)
    opened = catalog(SOURCE)
    with pytest.raises(error, match=words):
        fetch(opened)
    assert len(ranges(hub)) == attempts
    assert not list(tmp_path.glob("cache/*/snapshots/*/model.safetensors"))
    assert arrived(fetch(opened))


def test_a_rate_limit_is_waited_out_in_the_open_and_can_be_cancelled(catalog, hub):
    hub.fault("/cdn/", status=429, headers={"Retry-After": "200"})
    cancel = threading.Event()
    with pytest.raises(Cancelled):
        fetch(catalog(SOURCE), None, lambda seen: "trying again in" in seen.detail and cancel.set(), cancel)
    assert len(ranges(hub)) == 1


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("hf://a/absent", "not found.*HF_TOKEN if it is private"),
        ("hf://a/m@step7", "no such branch"),
        ("hf://a/m/absent.gguf", "There is: its top folder"),
    ],
)
def test_what_is_not_there(catalog, source, words):
    with pytest.raises(Missing, match=words):
        catalog(source)


def test_a_token_opens_a_gate_and_goes_nowhere_else(catalog, hub, monkeypatch, caplog, tmp_path):
    caplog.set_level(logging.DEBUG)
    hub.add("a/gated", FILES, gated=True)
    opened = catalog("hf://a/gated")
    for token in ("", "hf_wrong_secret", "hf_two secret\nlines"):
        monkeypatch.setenv("HF_TOKEN", token)
        with pytest.raises(Gated, match="HF_TOKEN") as refusal:
            fetch(opened)
        assert "secret" not in str(refusal.value)
    monkeypatch.setenv("HF_TOKEN", hub.token)
    assert arrived(fetch(opened))
    assert not [seen for seen in hub.requests if "/cdn/" in seen.path and "authorization" in seen.headers]
    assert not [word for word in ("secret", hub.cdn_url) if word in caplog.text]
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and b"secret" in path.read_bytes()]


@pytest.mark.parametrize("fault", [{"status": 403}, {"status": 500}, {"drop_after": 0}, {"corrupt": True}])
def test_a_signed_address_is_never_told(catalog, hub, caplog, fault):
    caplog.set_level(logging.DEBUG)
    hub.add("a/g", gguf_files())
    hub.fault("/cdn/", times=99, **fault)
    opened = catalog(hub.file_url("a/g", "tiny.gguf").replace("//", "//me:secret@") + "?signature=secret")
    with pytest.raises(SourceError, match=r"tiny\.gguf") as failure:
        fetch(opened)
    assert "secret" not in f"{failure.value} {caplog.text} {entries(opened)[0].id} {entries(opened)[0].label}"


@pytest.mark.parametrize("how", ["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE", "no network", "token revoked"])
def test_what_was_fetched_works_offline(catalog, hub, monkeypatch, how):
    hub.add("a/m", model(5), revision="step5")
    hub.add("a/g", gguf_files())
    sources = (SOURCE, hub.file_url("a/g", "tiny.gguf"))
    before = [fetch(catalog(*sources), name) for name in ("m", "tiny")]
    hub.requests.clear()
    if how == "no network":
        hub.close()
    elif how == "token revoked":
        hub.fault("/", times=99, status=401)
    else:
        monkeypatch.setenv(how, "1")
    opened = catalog(*sources)
    assert [fetch(opened, name) for name in ("m", "tiny")] == before
    with pytest.raises(SourceError, match=r"OFFLINE is set|cannot be reached|HF_TOKEN"):
        fetch(opened, "m-step5")
    assert how == "token revoked" or not hub.requests


def test_a_branch_that_moved_is_followed(catalog, hub):
    fetch(catalog(SOURCE))
    hub.add("a/m", model(2))
    assert (fetch(catalog(SOURCE)).path / "model.safetensors").read_bytes() == weights(2)


def test_two_apps_share_one_download(catalog, hub):
    hub.bytes_per_second = 2_000_000
    with ThreadPoolExecutor() as pool:
        assert all(map(arrived, pool.map(fetch, [catalog(SOURCE), catalog(SOURCE)])))
    assert ranges(hub) == [None]


def test_cancelling_keeps_what_arrived(catalog, hub):
    hub.fault("/cdn/", stall_after=100_000)
    opened, cancel = catalog(SOURCE), threading.Event()
    with pytest.raises(Cancelled):
        fetch(opened, None, lambda seen: seen.done >= 100_000 + len(CONFIG) + 2 and cancel.set(), cancel)
    assert arrived(fetch(opened))
    assert ranges(hub) == [None, "bytes=100000-"]


@pytest.mark.long
def test_a_kill_in_mid_download(catalog, hub, tmp_path):
    hub.fault("/cdn/", stall_after=100_000)
    command = [sys.executable, "-m", "stepscope", "compare", SOURCE, "--prompt", "x"]
    with subprocess.Popen(
        command, cwd=ROOT, env=os.environ | {"STEPSCOPE_HOME": str(tmp_path / "home")}
    ) as app:
        try:
            until(
                lambda: any(p.stat().st_size == 100_000 for p in tmp_path.glob(f"cache/*/blobs/{'?' * 64}.*"))
            )
        finally:
            app.kill()
    opened = catalog(SOURCE)
    assert not opened.is_local(entries(opened)[0])
    assert arrived(fetch(opened))
    assert ranges(hub) == [None, "bytes=100000-"]


def test_the_disk_is_checked_first(catalog, hub, monkeypatch):
    usage = shutil.disk_usage("/")._replace(free=RESERVE + 1000, total=10**12)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    with pytest.raises(DiskFull, match=r"needs 320 kB of disk.*1 kB free"):
        fetch(catalog(SOURCE))
    assert not hub.downloaded()


def test_a_disk_that_fills_on_the_way(catalog, hub):
    opened, limits = catalog(SOURCE), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, limits[1]))
    try:
        with pytest.raises(DiskFull, match="is full"):
            fetch(opened)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert arrived(fetch(opened))
    assert ranges(hub) == [None, "bytes=200000-"]


def test_the_cap_evicts_only_our_own_idle_files_oldest_first(catalog, hub, tmp_path):
    from huggingface_hub import scan_cache_dir, snapshot_download

    for seed in range(4):
        hub.add(f"a/m{seed}", model(seed, rows=10_000))
    snapshot_download("a/m0", cache_dir=tmp_path / "cache", endpoint=hub.url)
    opened = catalog(*(f"hf://a/m{seed}" for seed in range(4)), disk=700_000)

    def here():
        return [entry.id for entry in entries(opened) if opened.is_local(entry)]

    for name in ("m0", "m1", "m2", "m1", "m3"):
        fetch(opened, name)
    assert here() == ["m0", "m1", "m3"]
    with opened.hold(opened.get("m1")):
        with opened.hold(opened.get("m3")), pytest.raises(DiskFull, match="the cap is 700 kB"):
            fetch(opened, "m2")
        fetch(opened, "m2")
    assert here() == ["m0", "m1", "m2"]
    assert not scan_cache_dir(tmp_path / "cache").warnings


def test_an_adapter_brings_its_base(catalog, hub):
    config = '{"peft_type": "LORA", "r": 2, "lora_alpha": 2, "base_model_name_or_path": "%s"}'
    for name, base in (("lora", "a/m"), ("nosy", str(ROOT / "assets"))):
        hub.add(f"a/{name}", {"adapter_config.json": config % base, "adapter_model.safetensors": weights()})
    with pytest.raises(Missing, match="Set `base`"):
        fetch(catalog("hf://a/nosy"))
    opened = catalog("hf://a/lora")
    spec = fetch(opened, entries(opened)[-1].id)
    assert arrived(spec.of_base())


@pytest.mark.parametrize("on_hub", [False, True])
@pytest.mark.parametrize("in_registry", [False, True])
def test_a_loader_gets_what_was_named_with_its_config_beside_it(catalog, tmp_path, on_hub, in_registry):
    loader = f"{write(tmp_path, {'own.py': ''})}/own.py:load"
    top = SOURCE if on_hub else write(tmp_path / "local", FILES)

    def given(source):
        if not in_registry:
            return fetch(catalog(source, options={"loader": loader})).path
        return fetch(
            catalog(
                yaml=f"runs: [{{id: r, checkpoints: [{{id: c, source: '{source}', loader: '{loader}'}}]}}]"
            )
        ).path

    file = given(f"{top}/model.safetensors")
    assert (file.name, file.with_name("config.json").read_text()) == ("model.safetensors", CONFIG)
    assert given(top) == file.parent
    assert fetch(catalog(f"{top}/model.safetensors")).path == file.parent
