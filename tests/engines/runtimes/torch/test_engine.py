"""The batched engine against PEFT in the same precision: many adapters in one pass, on several families.

It runs on the CPU, or on the device in STEPSCOPE_TEST_DEVICE, which `python -m benchmarks.gpu` sets.
"""

import contextlib
import copy
import os
import random

import peft
import pytest
import torch
from transformers import AutoModelForCausalLM, cache_utils

from engines import loading, readers
from engines.errors import ModelError, Unstackable
from engines.events import Done, Exam, Failed, Generate, Sampling, Score, Token
from engines.generation.batcher import Adapter
from engines.runtimes.base import Chunk
from engines.runtimes.torch import batched
from engines.runtimes.torch import runtime as torch_runtime
from engines.runtimes.torch.model import Setup
from engines.runtimes.torch.narrowing import narrow
from engines.spec import ModelSpec
from tests.engines.readers import builders
from tests.engines.runtimes.torch.running import IDS
from tests.support import families

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:peft")

DEVICE = os.environ.get("STEPSCOPE_TEST_DEVICE", "cpu")
KINDS = ["smollm3", "lfm2", "gpt_oss", "gemma3", "gemma4", "mistral3", "qwen3_5", "qwen3_moe"]
ADAPTERS = [
    {"target_modules": "all-linear", "r": 4},
    {"target_modules": ["q_proj", "v_proj"], "r": 2, "use_rslora": True},
    {"target_modules": ["q_proj", "v_proj"], "r": 3, "use_dora": True},
]


def text_model(kind):
    config = families.model(kind).config.get_text_config()
    torch.manual_seed(0)
    return AutoModelForCausalLM.from_config(config).bfloat16().eval()


def save_adapter(model, folder, seed, **settings):
    torch.manual_seed(seed)
    if settings.get("target_modules") == "all-linear":  # PEFT would take in the experts too
        linear = (name for name, one in model.named_modules() if type(one) is torch.nn.Linear)
        settings["target_modules"] = [name for name in linear if ".layers." in name]
    adapted = peft.get_peft_model(copy.deepcopy(model), peft.LoraConfig(lora_alpha=8, **settings))
    for parameter in adapted.parameters():
        if parameter.requires_grad:
            parameter.data += 0.04 * torch.randn_like(parameter)
    adapted.save_pretrained(folder, save_embedding_layers=False)
    return folder


class Run:
    """A base and its adapters on disk. Number 0 is the base alone."""

    def __init__(self, kind, folder):
        model = text_model(kind)
        self.base = builders.transformers_folder(folder / "base", model)
        # Before transformers 5.5 these keep a cache of their own. They run a row at a time, and stack no DoRA.
        self.is_batched = kind not in ("lfm2", "qwen3_5") or hasattr(cache_utils, "LinearAttentionLayer")
        adapters = ADAPTERS if self.is_batched else [one | {"use_dora": False} for one in ADAPTERS]
        self.folders = [save_adapter(model, folder / str(n), n, **one) for n, one in enumerate(adapters)]

    def load(self, precision="float32", **options):
        if not self.is_batched:
            options["slots"] = len(TEXTS)
        spec = ModelSpec(self.base, precision, "torch", device=DEVICE, **options)
        batcher, _ = loading.load(spec)
        attached = [loading.attach(batcher, ModelSpec(one, base=self.base))[0] for one in self.folders]
        return batcher, [None, *attached]

    def peers(self, dtype=torch.float32):
        def base():
            return AutoModelForCausalLM.from_pretrained(self.base, dtype=dtype).to(DEVICE)

        load = peft.PeftModel.from_pretrained
        return [base(), *(load(base(), one, autocast_adapter_dtype=False).eval() for one in self.folders)]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    made = {}

    def run(kind):
        if kind not in made:
            made[kind] = Run(kind, tmp_path_factory.mktemp(kind))
        return made[kind]

    return run


@torch.no_grad()
def logits_of(model, ids):
    return model(input_ids=torch.tensor([ids], device=DEVICE)).logits[0].float().cpu()


def in_pieces(runtime, adapters, texts, seed=0):
    """Feed each text in pieces of random lengths, to slots that come and go, and return the last logits of each."""
    chance, found = random.Random(seed), {}
    for slot in range(len(texts)):
        adapter = adapters[slot % len(adapters)]
        runtime.rewind(slot, 0)
        runtime.assign(slot, adapter and adapter.lora)
    runtime.run([Chunk(slot, text[:7], 0) for slot, text in enumerate(texts)])
    read = dict.fromkeys(range(len(texts)), 7)
    while read:
        slots = chance.sample(sorted(read), chance.randint((len(read) + 1) // 2, len(read)))
        chunks = [Chunk(slot, texts[slot][read[slot] :][: chance.choice([1, 1, 7, 8])], 1) for slot in slots]
        for (slot, ids, _), logits in zip(chunks, runtime.run(chunks), strict=True):
            found[slot], read[slot] = logits[0].float().cpu(), read[slot] + len(ids)
            if read[slot] == len(texts[slot]):
                del read[slot]
                runtime.release(slot)
    return torch.stack([found[slot] for slot in range(len(texts))])


def wanted_of(peers, texts):
    return torch.stack([logits_of(peers[n % len(peers)], text)[-1] for n, text in enumerate(texts)])


# They share a start, and end past the tiny models' windows.
TEXTS = [IDS[:5] + IDS[10 * n + 5 :][: 9 + 2 * n] for n in range(8)]


@pytest.mark.long
@pytest.mark.parametrize("kind", KINDS)
def test_rows_of_different_adapters_are_what_peft_gives_each(runs, kind):
    run = runs(kind)
    batcher, adapters = run.load()
    assert batcher.runtime.is_batched == run.is_batched
    peers = run.peers()
    wanted = wanted_of(peers, TEXTS)
    torch.testing.assert_close(in_pieces(batcher.runtime, adapters, TEXTS), wanted, atol=5e-4, rtol=0)
    change = (wanted - wanted_of(peers[:1], TEXTS)).abs().amax(dim=1)
    assert (change[[1, 2, 3, 5, 6, 7]] > 0.02).all()


@pytest.mark.long
@pytest.mark.parametrize("kind", ["smollm3", "gemma4", "qwen3_5"])
def test_sixteen_bits_stray_no_further_than_peft_does_in_bfloat16(runs, kind):
    run = runs(kind)
    true = wanted_of(run.peers(), TEXTS)
    theirs = (wanted_of(run.peers(torch.bfloat16), TEXTS) - true).std()
    for precision, limit in (("bfloat16", 1.5), ("float16", 0.3)):
        batcher, adapters = run.load(precision)
        assert batcher.runtime.is_batched == run.is_batched
        assert 0 < (in_pieces(batcher.runtime, adapters, TEXTS) - true).std() < limit * theirs


def answers(batcher, work):
    """Run requests together, and return each one's events."""
    heard = [[] for _ in work]
    for number, (request, adapter) in enumerate(work):
        assert not batcher.add(number, request, adapter)
    while batcher.busy:
        for number, event in batcher.step():
            heard[number].append(event)
    return heard


def replies(batcher, adapters):
    asked = [Generate("", Sampling(5, seed=n), prompt_ids=tuple(text)) for n, text in enumerate(TEXTS)]
    heard = answers(batcher, [(Exam((), one), adapter) for adapter in adapters for one in asked])
    assert all(isinstance(events[-1], Done) for events in heard)
    return [[event.id for event in events if isinstance(event, Token)] for events in heard]


def skip_unless_batched(run):
    if not run.is_batched:
        pytest.skip("this transformers runs it a row at a time")


def count_passes(batcher):
    shapes = []
    embedding = batcher.runtime.model.module.get_input_embeddings()
    embedding.register_forward_pre_hook(lambda _, inputs: shapes.append(tuple(inputs[0].shape)))
    return shapes


@pytest.mark.long
@pytest.mark.parametrize("kind", ["smollm3", "lfm2"])
def test_a_runs_replies_share_their_passes_and_their_prompts_start(runs, kind):
    skip_unless_batched(runs(kind))
    batcher, adapters = runs(kind).load(slots=64)
    shapes = count_passes(batcher)
    together = replies(batcher, adapters)
    assert shapes[0] == (4, 5)  # the common start, once for each adapter
    assert shapes[-4:] == [(32, 1)] * 4
    assert batcher.runtime.model.cache.rows <= 64
    assert together[8:16] == replies(batcher, adapters[1:2]) != together[:8]


@pytest.mark.long
@pytest.mark.parametrize("kind", ["smollm3", "lfm2"])
def test_running_out_of_memory_shrinks_the_batch_and_changes_no_reply(runs, kind, monkeypatch):
    skip_unless_batched(runs(kind))
    batcher, adapters = runs(kind).load(slots=64)
    wanted, shapes = replies(batcher, adapters[:2]), count_passes(batcher)

    def as_if_a_trainer_grew(_, inputs):
        if inputs[0].shape[1] == 1 and len(inputs[0]) > most_rows:  # in the middle of a reply
            raise torch.OutOfMemoryError("CUDA out of memory")

    most_rows = 5
    batcher.runtime.model.module.model.layers[1].register_forward_pre_hook(as_if_a_trainer_grew)
    assert replies(batcher, adapters[:2]) == wanted
    assert shapes[-1][0] <= 5 < max(rows for rows, _ in shapes)

    most_rows = 0
    monkeypatch.setattr(torch_runtime, "PATIENCE_SECONDS", 0.01)
    with pytest.raises(ModelError, match="no memory left"):
        replies(batcher, adapters[:1])


@pytest.mark.long
def test_a_small_budget_queues_requests_and_is_kept_to(runs):
    batcher, adapters = runs("smollm3").load(slots=64)
    wanted = replies(batcher, adapters)
    batcher, adapters = runs("smollm3").load(slots=2)  # two contexts of 128 are eight rows of 32
    shapes = count_passes(batcher)
    assert replies(batcher, adapters) == wanted
    assert 2 < max(rows for rows, _ in shapes) <= 8


@pytest.mark.long
def test_scores_are_pefts(runs):
    run = runs("qwen3_5")
    batcher, adapters = run.load()
    work = [(Score("", ids=tuple(TEXTS[n])), adapter) for n, adapter in enumerate(adapters)]
    for (scored,), peer, text in zip(answers(batcher, work), run.peers(), TEXTS, strict=False):
        wanted = logits_of(peer, text).log_softmax(-1)[range(len(text) - 1), text[1:]]
        assert scored.logprobs == pytest.approx(wanted.tolist(), abs=0.05)  # ours leave out padding rows


@pytest.mark.long
def test_an_adapter_that_overflows_or_leaves_changes_no_other(runs, tmp_path):
    run = runs("smollm3")
    batcher, adapters = run.load()
    wanted = replies(batcher, adapters[2:])
    for layer in batcher.runtime.stack._layers.values():
        with torch.inference_mode():
            layer.updates[adapters[1].lora].a.fill_(3e38)
    request = Generate("", Sampling(5), prompt_ids=tuple(IDS[:30]))
    spoilt, sound = answers(batcher, [(request, adapters[1]), (request, adapters[2])])
    assert isinstance(spoilt[-1], Failed) and spoilt[-1].cause == "overflow"
    assert isinstance(sound[-1], Done)
    assert replies(batcher, adapters[2:]) == wanted
    batcher.drop(adapters[1], Failed(""))
    assert replies(batcher, adapters[2:]) == wanted


@pytest.mark.long
@pytest.mark.parametrize(
    "settings",
    [{"modules_to_save": ["lm_head"]}, {"trainable_token_indices": [3, 60]}, {"init_lora_weights": "pissa"}],
    ids=lambda settings: next(iter(settings)),
)
def test_what_cannot_be_stacked_is_refused_there_and_right_in_a_worker_of_its_own(runs, tmp_path, settings):
    run = runs("smollm3")
    folder = save_adapter(text_model("smollm3").float(), tmp_path, 0, target_modules=["q_proj"], **settings)
    with pytest.raises(Unstackable):
        loading.attach(run.load()[0], ModelSpec(folder, base=run.base))
    base = AutoModelForCausalLM.from_pretrained(run.base, dtype=torch.float32)
    wanted = wanted_of([peft.PeftModel.from_pretrained(base, folder).to(DEVICE)], TEXTS)
    batcher, _ = loading.load(ModelSpec(folder, "bfloat16", "torch", base=run.base, device=DEVICE))
    assert batcher.runtime.is_batched
    assert (in_pieces(batcher.runtime, [None], TEXTS) - wanted).std() < 0.04 * wanted.std()


@pytest.mark.long
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_adapters_stack_on_layers_in_four_bits(runs, dtype):
    run = runs("smollm3")
    peer = peft.PeftModel.from_pretrained(families.in_four_bits(run.base), run.folders[0]).to(DEVICE)
    module = families.in_four_bits(run.base, dtype).to(DEVICE)
    if dtype == torch.float16:
        narrow(module, tables=True)
    runtime = torch_runtime.transformers_runtime(module, Setup(dtype, DEVICE, 4, 128), 260)
    lora = runtime.stack_lora(readers.headers(ModelSpec(run.folders[0], base=run.base)))
    wanted = wanted_of([peer], TEXTS)
    found = in_pieces(runtime, [Adapter(None, lora)], TEXTS)
    assert runtime.is_batched
    assert (found - wanted).std() < 0.04 * wanted.std()


@pytest.mark.long
def test_a_model_that_cannot_be_batched_still_shares_its_base(runs, monkeypatch):
    monkeypatch.setattr(batched, "_masks_at", lambda *_: contextlib.nullcontext())  # so the trial fails
    run = runs("smollm3")
    batcher, adapters = run.load(slots=8)
    assert not batcher.runtime.is_batched
    found = in_pieces(batcher.runtime, adapters, TEXTS)
    torch.testing.assert_close(found, wanted_of(run.peers(), TEXTS), atol=5e-4, rtol=0)
