"""What a GPU would find wrong, found without one.

A tensor on the meta device has no values, so whatever waits for one on the host raises. `OneDevice` refuses what a
GPU refuses besides: a tensor that was left on the CPU, and float64, which Apple's lack.
"""

import pytest
import torch
import transformers
from packaging.version import Version
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from engines import readers
from engines.generation import device_readout
from engines.runtimes.base import Chunk
from engines.runtimes.torch import memory
from engines.runtimes.torch.batched import BatchedModel
from engines.runtimes.torch.decoders.layers import Linear, half_product
from engines.runtimes.torch.lora_stack import LoraStack
from engines.runtimes.torch.model import Setup
from engines.runtimes.torch.narrowing import narrow
from engines.runtimes.torch.transformers_model import cache_keyword
from engines.spec import ModelSpec
from tests.engines.generation.test_device_readout import on_device, random_draws
from tests.engines.runtimes.torch.test_engine import TEXTS, Run, text_model

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:peft")


class OneDevice(TorchDispatchMode):
    def __torch_dispatch__(self, operation, _, arguments=(), options=None):
        tensors = [one for one in tree_leaves((arguments, options)) if torch.is_tensor(one)]
        assert len({one.device for one in tensors if one.ndim}) <= 1, f"{operation} mixes devices"
        assert not any(one.is_meta and one.dtype == torch.float64 for one in tensors), (
            f"{operation} in float64"
        )
        return operation(*arguments, **options or {})


def test_these_tests_can_fail():
    on_gpu = torch.ones(3, device="meta")
    with OneDevice(), pytest.raises(AssertionError, match="mixes devices"):
        on_gpu[torch.tensor([0, 1])]
    with pytest.raises(RuntimeError, match="meta"):
        bool(on_gpu.any())


@pytest.mark.long
@pytest.mark.skipif(
    Version(transformers.__version__) < Version("5.5"),
    reason="its rotary embedding does not run on the meta device",
)
@pytest.mark.parametrize(
    ("kind", "dtype"), [("smollm3", torch.float16), ("gemma4", torch.bfloat16), ("qwen3_5", torch.bfloat16)]
)
@torch.inference_mode()
def test_a_step_keeps_to_its_device_and_never_waits_for_it(tmp_path, monkeypatch, kind, dtype):
    with torch.inference_mode(False):
        run = Run(kind, tmp_path)
    module = text_model(kind).to(dtype)
    if dtype == torch.float16:
        monkeypatch.setattr(torch.backends.quantized, "engine", "qnnpack")  # so that no matrix is packed
        narrow(module, tables=True)
    filled = module(input_ids=torch.tensor([[1, 2]]), use_cache=True)[cache_keyword(module)]
    module.to("meta")
    for layer in module.modules():
        if isinstance(layer, Linear):
            layer._weight = layer._weight.to("meta")
    stack = LoraStack(module, torch.float32 if dtype == torch.float16 else dtype, "meta")
    loras = [stack.add(readers.headers(ModelSpec(one, base=run.base))) for one in run.folders]
    stack.of_slot = dict(enumerate([None, *loras, None, *loras]))
    model = BatchedModel(module, Setup(dtype, "meta", 16, 128), stack, filled, 260)
    with OneDevice():
        model.run([Chunk(slot, text, 1) for slot, text in enumerate(TEXTS)], [[]] * 8)
        logits = model.run([Chunk(slot, [9], 1) for slot in (6, 1, 3)], TEXTS)
    assert [(one.device.type, *one.shape) for one in logits] == [("meta", 1, 260)] * 3


def test_sampling_brings_back_one_small_table():
    draws = [on_device(draw, "meta") for draw in random_draws(8001, 12) if draw.sampling.top_k]
    with OneDevice():
        table = device_readout.drawn(draws)
    assert table.shape == (len(draws), 10)


def test_float16_holds_activations_far_beyond_its_range():
    torch.manual_seed(0)
    x, weight = torch.randn(3, 64) * torch.tensor([[1e7], [1.0], [0.0]]), torch.randn(8, 64).half()
    wanted = x @ weight.float().T
    assert not (x.half() @ weight.T).isfinite().all()
    found = half_product(x, lambda half: half @ weight.T)
    assert ((found - wanted).abs() <= 2e-3 * wanted.abs().amax(dim=1, keepdim=True)).all()


@pytest.mark.parametrize(("share", "unclaimed", "wanted"), [(1.0, 600, 350), (0.5, 600, 100), (0.2, 600, 0)])
def test_a_gpus_cache_takes_half_of_what_is_free_within_its_cap(monkeypatch, share, unclaimed, wanted):
    readings = {
        "mem_get_info": (unclaimed, 1000),
        "memory_allocated": 300,
        "memory_reserved": 400,
        "get_per_process_memory_fraction": share,
    }
    for name, value in readings.items():
        monkeypatch.setattr(torch.cuda, name, lambda value=value: value)
    assert memory.cache_budget("cuda", planned=5) == wanted
