"""A checkpoint at a strength is start + share × (checkpoint − start), as plain PEFT and transformers see it."""

import json

import numpy as np
import pytest
import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM, AutoModelForImageTextToText, GPT2Config, GPT2LMHeadModel

from engines import readers
from engines.errors import ModelError
from engines.identity import Identity
from engines.saving import folder_for
from engines.spec import ModelSpec
from engines.strength import Strength
from tests.engines.convert.test_adapters import loaded, logprobs
from tests.engines.runtimes.torch.test_lora_options import OPTIONS, TABLES
from tests.support import families, tiny

pytestmark = pytest.mark.filterwarnings("ignore")
IDS = torch.tensor([[3, 60, *range(100, 120)]])
# The options of an adapter, and whether its base's head is tied.
EXACT = [
    *((name, False) for name in ("patterns", "dora", "one layer", "tables saved", "parameters")),
    *(
        (name, True)
        for name in ("tables adapted", "head saved", "tables saved and tied", "tokens", "tokens by layer")
    ),
]


@pytest.fixture(scope="module")
def bases(tmp_path_factory):
    """A base's folder, by whether its head is tied."""
    return {tied: tiny.save(tiny.llama(tied=tied), tmp_path_factory.mktemp("base")) for tied in (False, True)}


def trained(folder, base, seed=1, **options):
    model = tiny.lora(AutoModelForCausalLM.from_pretrained(base), base, **options)
    tiny.train(model, seed).save_pretrained(folder)
    return folder


def untied(model):
    """Give the head a weight of its own, so that merging into one table leaves the other alone."""
    model.lm_head.weight = torch.nn.Parameter(model.lm_head.weight.clone())
    return model


def with_adapter(base, adapter):
    return PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(base), adapter)


def weights_of(base, adapter=None):
    """The weights with which PEFT's own pass computes."""
    if adapter is None:
        return AutoModelForCausalLM.from_pretrained(base).state_dict()
    model = with_adapter(base, adapter)
    for layer in model.get_output_embeddings().modules():
        if isinstance(layer, torch.nn.Linear):
            layer.weight = torch.nn.Parameter(layer.weight.clone())
    return model.merge_and_unload().state_dict()


def blended(base, start, end, share):
    """The model at start + share × (end − start). `share` is a number, or a function of a weight's name."""
    share_of = share if callable(share) else lambda _: share
    model = untied(AutoModelForCausalLM.from_pretrained(base))
    model.load_state_dict({name: torch.lerp(start[name], end[name], float(share_of(name))) for name in start})
    return model


def logits(model):
    with torch.no_grad():
        return model(input_ids=IDS).logits[0]


def saved(spec, out):
    out.mkdir()
    folder_for(spec, {}, None).write(out)
    return out


def assert_same_logits(ours, wanted):
    torch.testing.assert_close(logits(ours), logits(wanted), atol=2e-4, rtol=0)


@pytest.mark.long
@pytest.mark.parametrize(("name", "tied"), EXACT)
def test_each_kind_of_adapter_is_blended_with_its_base(bases, tmp_path, name, tied):
    base = bases[tied]
    adapter = trained(tmp_path / "adapter", base, **OPTIONS[name])
    wanted = blended(base, weights_of(base), weights_of(base, adapter), 0.3)
    out = saved(ModelSpec(adapter, base=base, strength="0.3"), tmp_path / "out")
    assert_same_logits(with_adapter(base, out), wanted)
    assert (logits(wanted) - logits(with_adapter(base, adapter))).abs().max() > 0.05


@pytest.mark.long
@pytest.mark.parametrize("name", ["patterns", "dora", "dora on the tables", "tables saved", "tokens"])
def test_a_run_that_went_on_from_an_adapter_is_blended_with_that(bases, tmp_path, name):
    base = bases[False]
    first, last = (trained(tmp_path / str(seed), base, seed, **OPTIONS[name]) for seed in (1, 2))
    spec = ModelSpec(last, base=base, start=first, strength="0.3")
    if name == "dora on the tables":  # PEFT saves those tables too
        with pytest.raises(ModelError, match="DoRA on a weight that it also replaces"):
            readers.headers(spec)
        return
    wanted = blended(base, weights_of(base, first), weights_of(base, last), 0.3)
    assert_same_logits(with_adapter(base, saved(spec, tmp_path / "out")), wanted)


@pytest.mark.long
def test_dora_and_biases_on_matrices_that_are_stored_turned(tmp_path):
    torch.manual_seed(0)
    model = GPT2LMHeadModel(GPT2Config(vocab_size=260, n_embd=32, n_head=2, n_layer=2, initializer_range=0.2))
    base = tiny.save(model, tmp_path / "base")
    for number, options in enumerate([{"use_dora": True, "bias": "all"}, {"lora_bias": True}]):
        adapter = trained(tmp_path / str(number), base, target_modules=["c_attn", "c_fc"], **options)
        out = saved(ModelSpec(adapter, base=base, strength="1.5"), tmp_path / f"out{number}")
        assert_same_logits(
            with_adapter(base, out), blended(base, weights_of(base), weights_of(base, adapter), 1.5)
        )


SHARES = {
    "0.2..0.8": lambda name: 0.2 if ".0." in name else 0.8 if ".1." in name else 0.5,
    "0.75,mlp=0.25": lambda name: 0.25 if ".mlp." in name else 0.75,
    "attention=0,q_proj=0.5": lambda name: 0.5 if "q_proj" in name else 0 if "self_attn" in name else 1,
    "0,layers1=1,embedding=0.5": lambda name: (
        1 if ".1." in name else 0.5 if "embed" in name or "head" in name else 0
    ),
}


@pytest.mark.long
@pytest.mark.parametrize("strength", SHARES)
def test_a_strength_may_vary_by_layer_or_module(bases, tmp_path, strength):
    base = bases[True]
    adapter = trained(tmp_path / "adapter", base, target_modules="all-linear", modules_to_save=TABLES)
    out = saved(ModelSpec(adapter, base=base, strength=strength), tmp_path / "weaker adapter")
    wanted = blended(base, weights_of(base), weights_of(base, adapter), SHARES[strength])
    assert_same_logits(with_adapter(base, out), wanted)

    full = tiny.save(tiny.train(tiny.llama(tied=True)), tmp_path / "full")
    out = saved(ModelSpec(full, start=base, strength=strength), tmp_path / "blend")
    wanted = blended(base, weights_of(base), weights_of(full), SHARES[strength])
    assert_same_logits(AutoModelForCausalLM.from_pretrained(out), wanted)


def test_a_blend_of_bfloat16_models_is_not_rounded_and_added_tokens_stay_as_trained(tmp_path):
    start, end = tiny.llama().bfloat16(), tiny.train(tiny.llama(rows=264)).bfloat16()
    spec = ModelSpec(
        tiny.save(end, tmp_path / "end"), start=tiny.save(start, tmp_path / "start"), strength="0.3"
    )
    head = AutoModelForCausalLM.from_pretrained(saved(spec, tmp_path / "out")).lm_head.weight
    before, after = start.lm_head.weight.float(), end.lm_head.weight.float()
    torch.testing.assert_close(head[:260], torch.lerp(before, after[:260], 0.3), atol=1e-7, rtol=0)
    assert torch.equal(head[260:], after[260:])


def test_an_adapter_on_an_adapter_leaves_the_lower_whole_and_is_saved_merged(bases, tmp_path):
    base = bases[False]
    lower, upper = trained(tmp_path / "lower", base), trained(tmp_path / "upper", base, 2, use_dora=True)
    start = with_adapter(base, lower).merge_and_unload()
    vars(start).pop("peft_config", None)
    middle = tiny.save(start, tmp_path / "middle")
    out = saved(ModelSpec(upper, base=lower, deeper=(base,), strength="0.3"), tmp_path / "out")
    wanted = blended(base, weights_of(middle), weights_of(middle, upper), 0.3)
    assert_same_logits(AutoModelForCausalLM.from_pretrained(out), wanted)


def test_an_adapter_of_a_model_that_also_sees_is_saved_for_that_model(tmp_path):
    whole = families.model("gemma3")
    base = tiny.save(whole, tmp_path / "base")
    adapted = tiny.train(tiny.lora(whole, base))
    adapted.save_pretrained(tmp_path / "adapter")
    out = saved(ModelSpec(tmp_path / "adapter", base=base, strength="0.5"), tmp_path / "out")
    ours = PeftModel.from_pretrained(AutoModelForImageTextToText.from_pretrained(base), out).state_dict()
    wanted = {key: value * (0.5 if "lora_B" in key else 1) for key, value in adapted.state_dict().items()}
    assert any("vision" in key and "lora_B" in key for key in wanted)
    torch.testing.assert_close(ours, wanted)


@pytest.mark.long
@pytest.mark.parametrize(("name", "shares_base"), [("all linear", True), ("dora", False)])
def test_llama_cpp_runs_it_as_it_runs_the_checkpoint(bases, tmp_path, name, shares_base):
    base = bases[False]
    first, last = (trained(tmp_path / str(seed), base, seed, **OPTIONS[name]) for seed in (1, 2))
    backend, _, score = loaded(ModelSpec(last, base=base, start=first, strength="0.3"), tmp_path)
    assert (backend.runtime, backend.shares_base) == ("llama.cpp", shares_base)
    wanted = logprobs(blended(base, weights_of(base, first), weights_of(base, last), 0.3))
    assert np.abs(score().logprobs - wanted).max() < 0.03


@pytest.mark.parametrize(
    ("options", "strength", "cause"),
    [
        (OPTIONS["pissa"], "0.5", "'pissa'.*changed its base"),
        (OPTIONS["replicated layers"], "0.5", "layer_replication"),
        (
            {},
            "mlp=0.5",
            "training changed nothing called that. Choose from: layers0-1, attention, q_proj, v_proj",
        ),
        ({}, "layers2-9=0", "names layers2-9"),
    ],
)
def test_what_cannot_be_blended_exactly_is_refused(bases, tmp_path, options, strength, cause):
    adapter = trained(tmp_path, bases[False], **options)
    with pytest.raises(ModelError, match=cause):
        readers.headers(ModelSpec(adapter, base=bases[False], strength=strength))


def test_a_start_that_does_not_match_is_refused(bases, tmp_path):
    base = bases[False]
    first, last = trained(tmp_path / "first", base, r=2), trained(tmp_path / "last", base)
    with pytest.raises(ModelError, match="began with differ in r"):
        readers.headers(ModelSpec(last, base=base, start=first, strength="0.5"))
    with pytest.raises(ModelError, match="only one of it and its start has lm_head"):
        readers.headers(ModelSpec(bases[True], start=base, strength="0.5"))
    with pytest.raises(ModelError, match="Set `base`"):
        readers.headers(ModelSpec(base, strength="0.5"))


def test_each_strength_and_each_start_has_an_identity_of_its_own(bases, tmp_path):
    base, notes = bases[False], tmp_path / "notes"
    first, last = (trained(tmp_path / str(seed), base, seed) for seed in (1, 2))
    variants = [{}, {"strength": "0.5"}, {"strength": "0.501"}, {"strength": "0.5", "start": first}]
    identities = [Identity(ModelSpec(last, base=base, **more), notes) for more in variants]
    for mark in (lambda one: one.stamp, Identity.weights, Identity.content):
        assert len(set(map(mark, identities))) == len(variants)
    assert len(list(notes.iterdir())) == 3  # of the base and the two adapters
    settings = first / "adapter_config.json"
    settings.write_text(json.dumps(json.loads(settings.read_text())))
    assert [identity.is_current() for identity in identities] == [True, True, True, False]


@pytest.mark.parametrize(
    ("text", "usual"), [(".50", "0.5"), ("0.5..0.5", "0.5"), ("2.000,MLP=0..1.0", "2,mlp=0..1")]
)
def test_a_strength_has_one_spelling(text, usual):
    assert str(Strength.parse(text)) == usual


@pytest.mark.parametrize(
    "text",
    ["", "-0.5", "2.001", "50%", "nan", "1e-1", "0.1234", "٠.٥", "0.5,", "0,5", "mlp=0,0.5", "0..3", "0.5\n"],
)
def test_what_is_no_strength_is_refused(text):
    with pytest.raises(ValueError, match="strength"):
        Strength.parse(text)
