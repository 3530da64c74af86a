"""An exaggerated reply, against the same sum done with transformers."""

import pytest
import torch
from peft import PeftModel

from engines.generation.sampling import CUT
from tests.support import tiny
from tests.support.helpers import ask, until

pytestmark = pytest.mark.long


@torch.no_grad()
def by_hand(before, after, ids, strength, count):
    written = []
    while len(written) < count:
        old, new = (
            m(input_ids=torch.tensor([ids + written])).logits[0, -1].log_softmax(-1) for m in (before, after)
        )
        gain = new - old
        gain[written] = gain[written].clamp(max=0)
        written.append(int((new + strength * gain).masked_fill(new < new.max() - CUT, -torch.inf).argmax()))
    return written


@pytest.mark.parametrize("is_merged", [False, True], ids=["in one worker", "in two"])
def test_it_is_the_formula_and_at_zero_the_plain_reply(service, project, tmp_path, is_merged):
    after = PeftModel.from_pretrained(tiny.llama(), project / "out/checkpoint-20")
    sources = (project / "out",)
    if is_merged:
        sources = (
            tiny.save(after.merge_and_unload(), tmp_path / "out-20"),
            tiny.save(tiny.llama(), tmp_path / "out-base"),
        )
    app = service(sources=tuple(map(str, sources)), options={"kind": "completer"})
    ids = tiny.tokenizer().encode(tiny.TEXT)

    def written(strength, **more):
        settings = {"temperature": 0, "max_tokens": 10, "exaggerate": strength, "since": "out-base"} | more
        return ask(app, "out-20", "out-20", "out-20", prompt=tiny.TEXT, **settings).wait()

    loud, expected = written(2), by_hand(tiny.llama(), after, ids, 2, 10)
    assert [answer.token_ids for answer in loud] == [expected] * 3 and "not the real model" in loud[
        0
    ].started.notes[0]
    plain = ask(app, "out-20", prompt=tiny.TEXT, temperature=0.8, max_tokens=10).wait()[0]
    assert written(0, temperature=0.8)[0].token_ids == plain.token_ids != expected
    until(lambda: not any(resident.leases for resident in app.pool.residents()))


def test_it_says_what_it_lacks_and_a_stop_frees_both(service, project):
    app = service(sources=(str(project / "base"),), max_resident=2)
    (answer,) = ask(app, "demo-3000", exaggerate=1, since=app.entries[0].id).wait()
    assert "different tokenizers" in answer.error

    going = ask(app, "demo-3000", exaggerate=1, since="demo-100", max_tokens=8000)
    until(lambda: going.answers[0].token_ids)
    going.stream.cancel()
    assert going.wait()[0].done.finish_reason == "cancelled"
    until(lambda: not any(resident.leases for resident in app.pool.residents()))

    (answer,) = ask(service(max_resident=1), "demo-3000", exaggerate=1, since="demo-100").wait()
    assert "no room for both" in answer.error
