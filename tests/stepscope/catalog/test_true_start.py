"""A run that went on from another adapter starts from its frozen reference."""

import pytest

from stepscope.service import Service, Settings
from stepscope.service.batch import Batch, MemoryStore, ScoreRequest
from tests.support import tiny

pytestmark = pytest.mark.long


@pytest.mark.parametrize("names_its_base", [False, True])
def test_a_dpo_runs_step_0_is_its_reference(tmp_path, names_its_base):
    base = tiny.save(tiny.llama(), tmp_path / "base")
    recorded = tiny.save(tiny.llama(1), tmp_path / "wrong") if names_its_base else base
    sft = tiny.train(tiny.lora(tiny.llama(), recorded))
    sft.save_pretrained(tmp_path / "sft")
    for step in (3, 6):
        folder = tmp_path / "dpo" / f"checkpoint-{step}"
        tiny.save(tiny.train(tiny.lora(tiny.llama(), recorded), seed=step), folder)
        sft.save_pretrained(folder / "ref")
    options = {"base": str(base)} if names_its_base else {}
    with Service(Settings(sources=(str(tmp_path / "dpo"),), options=options, threads=1)) as service:
        start, *later = service.add(str(tmp_path / "dpo"))
        assert (start.step, start.before_training) == (0, True)
        assert [entry.step for entry in later] == [3, 6]
        request = ScoreRequest("The tide", "turns at six.", as_text=True)
        entries = [start, *service.add(str(tmp_path / "sft"), str(base))]
        outcomes = Batch(service, MemoryStore()).run([(entry, [request]) for entry in entries])
    of_start, of_sft, of_base = (outcome[request].bits for outcome in outcomes)
    assert of_start == pytest.approx(of_sft, abs=0.05)
    assert of_start != pytest.approx(of_base, abs=0.5)
