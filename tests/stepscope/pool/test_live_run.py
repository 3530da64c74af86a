"""Files that change, come and go while they are served."""

import json
import shutil

import pytest

from engines.errors import UserError
from engines.readers import trainer_state
from stepscope.catalog.download import disk
from stepscope.service import status
from tests.support import tiny
from tests.support.helpers import DEMO, ask, until

pytestmark = pytest.mark.slow


def save(run, step):
    shutil.copytree(DEMO / f"pretrain/checkpoint-{step}", run / f"checkpoint-{step}")
    shutil.copy(DEMO / "pretrain/tokenizer.json", run / f"checkpoint-{step}")
    return str(run)


def test_an_edited_template_above_the_checkpoint_is_used_at_once(service, tmp_path):
    tiny.llama().save_pretrained(tmp_path / "out/checkpoint-1")
    tiny.tokenizer(chat_template=tiny.TEMPLATE).save_pretrained(tmp_path / "out")
    app = service(sources=(str(tmp_path / "out"),))
    assert ask(app, "out-1").wait()[0].started.prompt.startswith("[user]")
    (tmp_path / "out/chat_template.jinja").write_text("New: {{ messages[0].content }}")
    assert ask(app, "out-1").wait()[0].started.prompt == "New: ROMEO:"


def test_an_overwritten_base_is_loaded_again(service, tmp_path):
    base = tiny.save(tiny.llama(), tmp_path / "base")
    tiny.train(tiny.lora(tiny.llama(), base)).save_pretrained(tmp_path / "adapter")
    app = service(sources=(str(tmp_path / "adapter"),))
    (before,) = ask(app, "adapter", temperature=0).wait()
    tiny.llama(seed=5).save_pretrained(base)
    (after,) = ask(app, "adapter", temperature=0).wait()
    assert after.token_ids and after.token_ids != before.token_ids


def test_a_deleted_checkpoint_takes_only_itself_and_its_conversion(service, tmp_path):
    app = service(HOME=tmp_path / "home", sources=tuple({save(tmp_path / "out", n) for n in (30, 100)}))
    ask(app, "out-30", "out-100").wait()
    shutil.rmtree(tmp_path / "out/checkpoint-30")
    app.catalog.refresh()
    assert list(status.states(app)) == ["out-100"] and status.status(app)["ready"]
    app.pool.retire_outdated()
    until(lambda: app.catalog.refresh() or len(list(tmp_path.rglob("*.gguf"))) == 1)
    assert ask(app, "out-100").wait()[0].text


def test_conversions_keep_to_a_cap_that_nobody_set(service, tmp_path, monkeypatch):
    monkeypatch.setattr(disk, "CACHE_BYTES", 3_000_000)
    app = service(HOME=tmp_path, max_resident=1)
    experts = tmp_path / "models/experts/source/1-revision"
    experts.mkdir(parents=True)
    (experts / "core.gguf").write_bytes(bytes(1_000_000))
    for step in (0, 30, 100, 300, 1000):
        assert ask(app, f"demo-{step}").wait()[0].ready.runtime == "llama.cpp"
    assert 0 < sum(path.stat().st_size for path in tmp_path.rglob("*.gguf")) <= 3_000_000
    assert not experts.exists()


def test_a_command_does_not_wait(service, tmp_path):
    with pytest.raises(UserError, match="No checkpoint was found"):
        service(sources=(str(tmp_path),))


def test_a_long_runs_states_are_not_all_parsed(service, tmp_path, monkeypatch):
    for step in (30, 100, 300):
        save(tmp_path / "out", step)
        tiny.state(tmp_path / f"out/checkpoint-{step}", 100 * step)
    parsed = []
    monkeypatch.setattr(trainer_state, "optional_json", lambda file: parsed.append(file) or {})
    entries = service(sources=(str(tmp_path / "out"),)).catalog.registry.runs[0].checkpoints
    last = json.loads((tmp_path / "out/checkpoint-300/trainer_state.json").read_text())["log_history"][-1]
    assert (entries[-1].step, entries[-1].loss) == (last["step"], last["loss"])
    assert not [file for file in parsed if file.is_relative_to(tmp_path)]


def test_it_is_still_waiting_between_finding_the_first_checkpoint_and_listing_it(service, tmp_path):
    (tmp_path / "out").mkdir()
    app = service(sources=(str(tmp_path / "out"),), wait=True)
    save(tmp_path / "out", 30)
    until(lambda: app.catalog._runs.search_local() or app.catalog._runs.given())
    assert app.catalog.is_waiting
    with pytest.raises(UserError, match="No checkpoint has been saved yet"):
        app.entry(None)
