import numpy as np
import pytest

from engines import loading
from engines.events import Generate, Sampling, Score
from engines.experts.routing import graph
from engines.runtimes.base import Chunk
from engines.spec import ModelSpec
from engines.tokenizers import find_tokenizer
from stepscope.service.telemetry import balance
from tests.engines.experts.small import MORE, PROMPT
from tests.support.helpers import DEMO
from tests.support.running_moe import loaded


def routed(runtime, *chunks):
    runtime.instruments.watch_routes(True)
    runtime.forward(chunks)
    return [runtime.instruments.routes(chunk.slot) for chunk in chunks]


def test_batched_visitors_each_get_their_own_routes(small_moe):
    chunks = [Chunk(3, [40], 1), Chunk(1, PROMPT, 5), Chunk(0, [90], 1), Chunk(2, MORE, 12)]
    with loaded(ModelSpec(small_moe)) as batcher:
        runtime = batcher.runtime
        together = routed(runtime, *chunks)
        for chunk, routes in zip(chunks, together, strict=True):
            runtime.rewind(chunk.slot, 0)
            (alone,) = routed(runtime, chunk._replace(rows=len(chunk.ids)))
            assert routes.shape == (chunk.rows, 3, 4)
            assert np.array_equal(routes, alone[-chunk.rows :])
    assert not np.array_equal(together[0], together[2])


def test_a_token_carries_the_routes_of_the_pass_that_made_it(small_moe):
    with loaded(ModelSpec(small_moe)) as batcher:
        request = Generate("", Sampling(max_tokens=1), prompt_ids=tuple(PROMPT), routes=True)
        token = list(batcher.run(request))[1]
        (scored,) = batcher.run(Score("", ids=(*PROMPT, token.id), routes=True))
    assert len(scored.experts) == len(PROMPT) + 1  # the last token is read too
    assert scored.experts[-2] == token.experts


def test_unwatched_llama_never_calls_back(small_moe, monkeypatch):
    calls, answerer = [], graph.Hook._answerer

    def counting(self):
        answer = answerer(self)
        return lambda node, asking: calls.append(node) or answer(node, asking)

    monkeypatch.setattr(graph.Hook, "_answerer", counting)
    with loaded(ModelSpec(small_moe)) as batcher:
        runtime = batcher.runtime
        routed(runtime, Chunk(0, [5], 1))
        assert calls
        calls.clear()
        runtime.instruments.watch_routes(False)
        runtime.forward([Chunk(0, [6], 1)])
        assert not calls
        assert runtime.instruments.routes(0) is None
        assert routed(runtime, Chunk(0, [7], 1))[0].shape == (1, 3, 4)


def test_balance_is_the_share_of_experts_in_effect():
    assert balance(np.array([[5, 5, 5, 5]])) == pytest.approx(1)
    assert balance(np.array([[9, 0, 0, 0], [3, 3, 0, 0]])) == pytest.approx((1 / 4 + 2 / 4) / 2)
    assert balance(np.zeros((0, 4), int)) is None


SMALL = {"vocab_size": 64, "hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 3}
HEADS = {"num_attention_heads": 2, "num_key_value_heads": 2}
FAMILIES = {
    "mixtral": {"num_local_experts": 6, **HEADS},
    "qwen2_moe": {"num_experts": 6, "mlp_only_layers": [0], "moe_intermediate_size": 32, **HEADS},
    "gpt_oss": {"num_local_experts": 6, "head_dim": 16, **HEADS},
    "llama4_text": {"num_local_experts": 6, "head_dim": 16, "intermediate_size_mlp": 32, **HEADS},
    "jetmoe": {"num_local_experts": 6, "num_key_value_heads": 1, "kv_channels": 16},
}


@pytest.mark.parametrize("family", FAMILIES)
def test_on_torch_the_routes_are_the_top_of_the_routers_logits(family):
    import torch
    import transformers

    from engines.experts.routing.torch_routes import watch
    from engines.runtimes.torch.model import Setup
    from engines.runtimes.torch.runtime import TorchRuntime, narrow
    from engines.runtimes.torch.transformers_model import TransformersModel

    def watched(model):
        setup = Setup(torch.float32, "cpu", 2, 32)
        runtime = TorchRuntime(TransformersModel(model, setup), setup, 64)
        watch(runtime)
        return runtime

    torch.manual_seed(0)
    config = transformers.CONFIG_MAPPING[family](**SMALL, **FAMILIES[family], num_experts_per_tok=2)
    model, texts = transformers.AutoModelForCausalLM.from_config(config).eval(), [[5, 9, 2, 7], [30, 31, 32]]
    runtime, logits = watched(model), []
    routes = routed(runtime, Chunk(0, texts[0], 2), Chunk(1, texts[1], 3))
    runtime.instruments.watch_routes(False)
    routers = [
        m for name, m in model.named_modules() if name.endswith(("mlp.gate", "mlp.router", "d.router"))
    ]
    assert not any(module._forward_hooks or module._forward_pre_hooks for module in routers)

    def note(router, arguments):
        weight = getattr(router, "layer", router).weight
        logits.append(torch.nn.functional.linear(arguments[0], weight, getattr(router, "bias", None)))

    for router in routers:
        router.register_forward_pre_hook(note)
    for ids, found in zip(texts, routes, strict=True):
        logits.clear()
        model(torch.tensor([ids]))
        wanted = torch.stack(logits, dim=1).topk(2).indices[-len(found) :]
        assert np.array_equal(np.sort(found), np.sort(wanted.numpy()))

    shape = runtime.instruments.gauges()
    assert shape["expert_layers"] == ([1, 2] if family == "qwen2_moe" else [0, 1, 2])
    assert shape["expert_parameters"] == pytest.approx(len(routers) * 6 * 3 * 32 * 32, rel=0.04)  # and biases
    narrow(model, tables=True)
    assert watched(model).instruments.gauges() == shape


def test_a_converted_checkpoint_routes_as_it_does_on_torch(tmp_path):
    import torch
    import transformers

    demo, folder = DEMO / "pretrain" / "checkpoint-100", tmp_path / "model"
    tokenizer = transformers.AutoTokenizer.from_pretrained(find_tokenizer(demo, demo.parent).parent)
    sizes = SMALL | HEADS | {"vocab_size": len(tokenizer), "hidden_size": 64, "initializer_range": 0.1}
    torch.manual_seed(0)
    config = transformers.GraniteMoeConfig(**sizes, num_local_experts=8, num_experts_per_tok=2)
    transformers.GraniteMoeForCausalLM(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)

    request = Score("To be, or not to be, that is the question.", routes=True)
    on_torch, _ = loading.load(ModelSpec(folder, precision="float32"))
    (theirs,) = on_torch.run(request)
    loading.prepare(ModelSpec(folder), tmp_path, None, lambda _: None)
    with loaded(ModelSpec(folder, runtime="llama.cpp", converted=next(tmp_path.glob("*.gguf")))) as batcher:
        (ours,) = batcher.run(request)
        assert batcher.runtime.instruments.gauges() == on_torch.runtime.instruments.gauges()
    assert np.shape(ours.experts) == (len(ours.token_ids), 3, 2)
    assert (np.sort(ours.experts) == np.sort(theirs.experts)).mean() > 0.97
