import math
import shutil
import threading

import pytest

from stepscope.catalog import Cancelled
from stepscope.features.evaluate.evaluation import Evaluation
from stepscope.features.evaluate.item_request import TEXT_ONLY, ItemOptions
from stepscope.features.evaluate.summary import summarise
from stepscope.service import Service, Settings
from stepscope.service.batch import Batch, MemoryStore
from stepscope.suites.grading.wording import matches
from stepscope.suites.items import Item, Suite
from tests.stepscope.features.evaluate.running import measure
from tests.support.helpers import DEMO

ALONE = ItemOptions(4, batched=False)
SUITE = Suite("s", tuple(Item(f"Ay, {word}", ("lord",)) for word in ("my", "good", "noble", "sweet")))


@pytest.fixture(scope="module")
def service():
    with Service(Settings(threads=1)) as service:
        yield service


@pytest.fixture
def copy(tmp_path):
    shutil.copytree(DEMO / "pretrain" / "checkpoint-3000", tmp_path / "model")
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(DEMO / "pretrain" / name, tmp_path / "model")
    return tmp_path / "model"


def overwrite(folder):
    shutil.copy(DEMO / "pretrain" / "checkpoint-30" / "model.safetensors", folder)


def run(service, entry, store, on_change=lambda _: None, **options):
    evaluation = Evaluation(SUITE, [entry], ALONE)
    evaluation.run(Batch(service, store, at_once=1, **options), on_change)
    return evaluation


@pytest.mark.long
@pytest.mark.parametrize(
    ("model", "folder", "opening", "gap"),
    [
        ("demo-3000", "pretrain/checkpoint-3000", "{}", " "),
        ("demo-chat-400", "chat/checkpoint-400", "<|user|>{}<|end|><|assistant|>", ""),
    ],
)
@pytest.mark.parametrize("batched", [False, True])
def test_the_measures_agree_with_transformers_in_float32(service, model, folder, opening, gap, batched):
    import torch
    from tokenizers import Tokenizer
    from transformers import GPT2LMHeadModel

    direct = GPT2LMHeadModel.from_pretrained(DEMO / folder, dtype=torch.float32)
    tokenizer = Tokenizer.from_file(str((DEMO / folder).parent / "tokenizer.json"))

    def bits(before, text):
        start, ids = len(tokenizer.encode(before).ids), torch.tensor(tokenizer.encode(before + text).ids)
        logprobs = direct(ids[None]).logits[0, :-1].log_softmax(-1).gather(1, ids[1:, None])
        return -logprobs[start - 1 :].sum().item() / math.log(2)

    choices = ("palce", "place of rest", "x")
    items = [
        Item("Who are you?", ("A naïve lord",)),
        Item("I came to this", ("x",), choices),
        Item("Café au lait."),
    ]
    answered, chosen, plain = measure(service, model, items, 8, batched=batched)

    asked = opening.format("Who are you?")
    assert answered.size == len(f"{gap}A naïve lord".encode())
    assert answered.bits == pytest.approx(bits(asked, f"{gap}A naïve lord"), rel=2e-3)
    ids = torch.tensor([tokenizer.encode(asked).ids])
    written = direct.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=8, do_sample=False)
    assert answered.reply == tokenizer.decode(written[0, ids.shape[1] :].tolist())
    per_byte = {
        text: bits(opening.format("I came to this"), gap + text) / len(gap + text) for text in choices
    }
    assert (chosen.reply, chosen.correct) == (min(per_byte, key=per_byte.get), False)
    assert chosen.bits / chosen.size == pytest.approx(per_byte["x"], rel=2e-3)
    assert (plain.bits, plain.size) == (pytest.approx(bits("<|end|>", "Café au lait."), rel=2e-3), 14)


def test_an_answer_that_is_longer_than_the_reply_can_still_match(service):
    answer = "a poor player, sir, that learnt from Shakespeare"
    items = [Item("Who are you?", (answer,)), Item("Who are you?", ("A poor player",))]
    whole, part = measure(service, "demo-chat-400", items, 4, batched=True)
    assert matches(whole.reply, answer, runs_on=False)
    assert not matches(part.reply, "A poor player", runs_on=False)


def test_a_trailing_space_does_not_hurt_a_completer(service):
    items = [Item("I thank you, my good", ("Lord",)), Item("I thank you, my good ", ("Lord",))]
    bare, spaced = measure(service, "demo-3000", items, 4, batched=True)
    assert matches(bare.reply, "Lord", runs_on=True)
    assert matches(spaced.reply, "Lord", runs_on=True)
    assert (spaced.bits, spaced.size) == (pytest.approx(bare.bits, abs=0.02), bare.size)


def identity_of(service, entry):
    return Batch(service).present_key(entry)


def test_an_identity_is_the_weights_and_settings_and_not_the_place(service, copy):
    entry = service.catalog.add(str(copy))
    first = identity_of(service, entry)
    assert first == identity_of(service, service.entry("demo-3000"))
    assert first != identity_of(service, entry.model_copy(update={"precision": "float32"}))
    config = (copy / "config.json").read_text()
    (copy / "config.json").write_text(config.replace("gelu_pytorch_tanh", "relu"))
    assert first != identity_of(service, entry)


@pytest.mark.long
def test_an_overwritten_checkpoint_never_mixes_with_its_past(service, copy):
    entry, store = service.catalog.add(str(copy)), MemoryStore()
    torn = run(service, entry, store, lambda one: len(one.results) == 2 and overwrite(copy))
    (checkpoint,) = summarise(torn)["checkpoints"]
    assert "files changed" in checkpoint["error"] and not checkpoint["scores"]
    assert len(store.read(torn.checkpoints[0].key, torn.keys)) == 2

    (again,) = run(service, entry, store).checkpoints
    assert (again.reused, len(again.results), again.error) == (0, 4, None)


def test_a_broken_checkpoint_fails_alone_and_shows_a_visitor_no_path(service, copy):
    entries = [service.catalog.add(str(copy)), service.entry("demo-3000")]
    (copy / "tokenizer.json").write_text("{")
    evaluation = Evaluation(SUITE, entries, ALONE)
    evaluation.run(Batch(service, MemoryStore(), visitor="someone"))
    broken, sound = summarise(evaluation)["checkpoints"]
    assert "tokenizer.json" in broken["error"] and str(copy.parent) not in broken["error"]
    assert sound["scores"]["exact_match"]["items"] == 4


def test_it_holds_nothing_between_items_and_stops_when_told(service):
    cancel, store, entry = threading.Event(), MemoryStore(), service.entry("demo-3000")

    def between(checkpoint):
        if len(checkpoint.results) == 1:
            assert service.unload(entry.id)
            cancel.set()

    with pytest.raises(Cancelled):
        run(service, entry, store, between, cancel=cancel)
    assert run(service, entry, store).checkpoints[0].reused == 1


def test_a_remote_model_feeds_only_what_text_can(demo_app, tmp_path):
    entry = (
        f"{{id: far, source: '{demo_app.url}/v1', remote: openai, remote_model: demo-3000, kind: completer}}"
    )
    (tmp_path / "registry.yaml").write_text(f"version: 1\nruns: [{{id: r, checkpoints: [{entry}]}}]")
    suite = Suite("s", (Item("I thank you, my good", ("lord",)), Item("Ay", ("x",), ("x", "y"))))
    with Service(Settings(registry=tmp_path / "registry.yaml")) as service:
        evaluation = Evaluation(suite, [service.entry("far")], ALONE)
        evaluation.run(Batch(service, MemoryStore()))
    (far,) = summarise(evaluation)["checkpoints"]
    assert {name: score["value"] for name, score in far["scores"].items()} == {
        "correct": 1,
        "exact_match": 1,
        "repetition": 0,
    }
    assert TEXT_ONLY in far["notes"]
