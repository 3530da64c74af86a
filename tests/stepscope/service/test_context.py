"""A command takes the context that its items need, and a cut says whose limit it was."""

import pytest

from stepscope.features.evaluate import Evaluation
from stepscope.features.evaluate.item_request import ItemOptions
from stepscope.service import Service, Settings
from stepscope.service.batch import Batch, MemoryStore, command_batch
from stepscope.suites.items import Item, Suite
from tests.support import tiny

pytestmark = pytest.mark.long

OWN = 5000
OURS = "Stepscope's limit of 2,048 tokens, which is not the model's: it reads 5,000"


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    model = tiny.llama()
    model.config.max_position_embeddings = OWN
    folder = tiny.save(model, tmp_path_factory.mktemp("long") / "model")
    with Service(Settings(sources=(str(folder),), threads=1, max_resident=1)) as service:
        yield service


def measured(batch, items, **fields):
    entry = batch.service.entry(None).model_copy(update=fields)
    evaluation = Evaluation(Suite("s", tuple(items)), [entry], ItemOptions(2))
    evaluation.run(batch)
    (checkpoint,) = evaluation.complete
    return checkpoint.reused, [checkpoint.results[key] for key in evaluation.keys]


def cuts(result):
    return " ".join(note for note in result.notes if "dropped" in note)


def test_a_command_reads_in_full_what_a_server_has_cut(service):
    long = "The boat is the Tern. " + "Gulls sat. " * 220
    items = [Item("Hi", ("x",)), Item(long, ("Tern",)), Item(long, ("a",), ("a", "b"))]
    store = MemoryStore()
    _, (short, written, chosen) = measured(Batch(service, store), items)
    assert not cuts(short)
    assert OURS in cuts(written)
    assert OURS in cuts(chosen)
    with command_batch(service, store=store) as batch:
        reused, whole = measured(batch, items)
        assert reused == 1
        assert not any(map(cuts, whole))
        assert measured(batch, items)[0] == 3
    _, asked_for = measured(Batch(service, MemoryStore()), items, context=4096)
    assert [one.bits for one in whole] == pytest.approx([one.bits for one in asked_for], abs=0.02)


def test_past_the_models_own_limit_the_note_says_so(service):
    with command_batch(service, store=MemoryStore()) as batch:
        _, (result,) = measured(batch, [Item("x" * (OWN + 50), ("y",))])
    assert cuts(result) == "The prompt's start was dropped to fit the 5,000 tokens that this model can read."


def test_a_context_that_the_owner_set_is_kept(service):
    with command_batch(service, store=MemoryStore()) as batch:
        _, (result,) = measured(batch, [Item("x" * 100, ("y",))], context=64)
    assert "Stepscope's limit of 64 tokens" in cuts(result)
