"""Checkpoints for these tests, made from the demo's, and ways to run the views to their end."""

import json
import shutil

from safetensors.numpy import load_file, save_file

from engines.events import Failed
from stepscope.components import timeline
from stepscope.features.diff import diff
from tests.support.helpers import DEMO

MARKUP = '</script><script>window.hacked=1</script><img src=x onerror="window.hacked=1">'
SPEECH = "ROMEO:\nBut soft, what light through yonder window breaks?\nIt is the east, and Juliet is the sun."


def copy_of(step, folder):
    """A pretraining checkpoint that stands alone, with its tokenizer."""
    shutil.copytree(DEMO / "pretrain" / f"checkpoint-{step}", folder, dirs_exist_ok=True)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(DEMO / "pretrain" / name, folder)
    return folder


def with_few_merges(step, folder):
    """The same weights behind a tokenizer that cuts text into shorter tokens."""
    path = copy_of(step, folder) / "tokenizer.json"
    tokenizer = json.loads(path.read_text())
    tokenizer["model"]["merges"] = tokenizer["model"]["merges"][:20]
    path.write_text(json.dumps(tokenizer))
    return folder


def writing_markup(folder, eagerness):
    """A real model whose likeliest token, at every position, is MARKUP."""
    path = copy_of(0, folder) / "tokenizer.json"
    path.write_text(path.read_text().replace('"<|system|>"', json.dumps(MARKUP)))
    token = json.loads(path.read_text())["model"]["vocab"][MARKUP]
    weights = load_file(folder / "model.safetensors")
    weights["transformer.ln_f.weight"] = 0 * weights["transformer.ln_f.weight"]
    weights["transformer.ln_f.bias"] = eagerness * weights["transformer.wte.weight"][token]
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    return folder


def events_of(stream):
    return [pair for batch in stream.batches() for pair in batch]


def run_timeline(service, models, prompt="ROMEO:\n", *, system="", samples=1, measure=False, **settings):
    settings = {"max_tokens": 12} | settings
    plan = timeline.plan(service, models, prompt, settings, system=system, samples=samples, measure=measure)
    channels = timeline.samples_for(service, plan)
    for channel, event in events_of(timeline.start(service, plan, "someone")):
        channels[channel].absorb(event)
    return channels


def run_diff(service, models, text, prompt=None, **more):
    events = events_of(diff.start(service, diff.plan(service, models, text, prompt, **more), "someone"))
    results = [event.result for _, event in events if isinstance(event, diff.Compared)]
    assert results, [event for _, event in events if isinstance(event, Failed)]
    return results[0]
