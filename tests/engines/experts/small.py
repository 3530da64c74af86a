"""The generated model that most of these tests use: 3 expert layers of 16 experts, 4 active, 11 MB."""

from stepscope.service import Answer
from tests.support.generated_moe import Design
from tests.support.running_moe import cache_report, loaded, logits_of, on_demand_spec

DESIGN = Design()
EXPERT_BYTES = 3 * 256 * 256 * 34 // 32
PROMPT, MORE = list(range(10, 50)), list(range(100, 112))


def run(source, home, expert_cache="2MB", **options):
    """The logits of a model on demand, and its cache's report."""
    with loaded(on_demand_spec(source, home, expert_cache=expert_cache, **options)) as batcher:
        return logits_of(batcher, PROMPT, MORE), cache_report(batcher)


def events_of(stream):
    return [event for batch in stream.batches() for _, event in batch]


def answer_of(stream):
    answer = Answer("")
    for event in events_of(stream):
        answer.absorb(event)
    return answer


def disk_use(folder):
    return sum(path.stat().st_blocks * 512 for path in folder.rglob("*"))
