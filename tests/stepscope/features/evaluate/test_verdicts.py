"""What is called better, worse or lost, and in which order checkpoints are held against each other."""

import shutil
from dataclasses import replace

import pytest

from stepscope.features.evaluate import comparisons, stored_evaluations, summary
from stepscope.features.evaluate.evaluation import Evaluation
from stepscope.features.evaluate.item_request import ItemOptions
from stepscope.features.evaluate.result import Result
from stepscope.features.evaluate.suite_store import StoredSuite, SuiteStore
from stepscope.service import Service, Settings
from stepscope.service.batch import Batch
from stepscope.suites.items import Item, Suite
from tests.support import tiny
from tests.support.helpers import DEMO

pytestmark = pytest.mark.slow


@pytest.fixture
def service(tmp_path, monkeypatch):
    monkeypatch.setenv("STEPSCOPE_HOME", str(tmp_path / "home"))
    with Service(Settings(threads=1)) as service:
        yield service


def made_up(service, results, items=20, expected="Shakespeare"):
    """`results` gives, for each model, the result of item n."""
    suite = Suite("s", tuple(Item(f"Question {n}", (expected,)) for n in range(items)))
    evaluation = Evaluation(suite, [service.entry(model) for model in results])
    for checkpoint, result in zip(evaluation.checkpoints, results.values(), strict=True):
        is_short = len(expected.split()) < 9
        checkpoint.results = {
            key: replace(result(n), is_short=is_short) for n, key in enumerate(evaluation.keys)
        }
    return evaluation


def test_a_chat_model_that_forgot_but_got_terse_has_not_improved(service):
    knew = lambda n: Result(bits=40 + n, size=11, found=True, exact=False)  # noqa: E731
    forgot = lambda n: Result(bits=20 + n, size=11, found=False, exact=False)  # noqa: E731
    (found,) = summary.summarise(made_up(service, {"demo-3000": knew, "demo-chat-400": forgot}))[
        "comparisons"
    ]
    assert {name: change["verdict"] for name, change in found["changes"].items()} == {
        "correct": "worse",
        "bits_per_byte": "no clear difference",
        "exact_match": "no clear difference",
    }
    assert found["worse"][0]["changes"][0]["metric"] == "correct"
    for models, expected in (
        (("demo-100", "demo-3000"), "Yes"),
        (("demo-100", "demo-chat-400"), "word " * 9),
    ):
        evaluation = made_up(service, dict(zip(models, (knew, forgot), strict=True)), expected=expected)
        assert (
            summary.summarise(evaluation)["comparisons"][0]["changes"]["bits_per_byte"]["verdict"] == "better"
        )


def test_an_answer_that_moved_into_a_sentence_is_not_lost(service):
    results = {
        "demo-100": lambda _: Result(found=True, exact=True),
        "demo-300": lambda _: Result(found=True, exact=False),
    }
    assert summary.summarise(made_up(service, results))["comparisons"][0]["worse"] == []


@pytest.mark.parametrize("items", [3, 4, 7])
def test_a_share_changes_by_at_most_a_hundred_points(service, items):
    results = {"demo-100": lambda _: Result(found=True), "demo-300": lambda n: Result(found=not n)}
    change = summary.summarise(made_up(service, results, items))["comparisons"][0]["changes"]["correct"]
    assert -1 <= change["low"] <= change["change"] <= change["high"] <= 1


def test_a_drop_on_the_way_is_found_even_if_it_comes_by_degrees(service):
    right = {"demo-0": 0, "demo-30": 20, "demo-100": 17, "demo-300": 14, "demo-1000": 11, "demo-3000": 20}
    results = {model: lambda n, count=count: Result(found=n < count) for model, count in right.items()}
    (drop,) = comparisons.drops(made_up(service, results))
    assert (drop["baseline"], drop["metric"]) == ("demo-30", "correct") and drop["model"] != "demo-100"


def test_a_base_comes_before_its_fine_tune_and_steps_in_their_order(tmp_path, service):
    base = tiny.save(tiny.llama(), tmp_path / "parent")
    for step in (300, 1000):
        tiny.lora(tiny.llama(), base).save_pretrained(tmp_path / f"out/checkpoint-{step}")
    typed = [tmp_path / "out/checkpoint-1000", tmp_path / "out/checkpoint-300", base]
    entries = [service.catalog.add(str(path)) for path in typed]
    assert service.catalog.in_training_order(entries) == entries[::-1]
    with Service(Settings(sources=(str(tmp_path / "out"), str(base)))) as served:
        assert sorted(["out-1000", "parent", "out-300"], key=served.catalog.ranks().get) == [
            "parent",
            "out-300",
            "out-1000",
        ]


def test_a_report_finds_the_scores_of_an_identical_duplicate(service, tmp_path):
    suite = Suite("s", (Item("I thank you, my good", ("lord",)),))
    SuiteStore().save(StoredSuite(suite, 4))
    Evaluation(suite, [service.entry("demo-3000")], ItemOptions(4)).run(Batch(service))
    shutil.copytree(DEMO / "pretrain/checkpoint-3000", tmp_path / "duplicate")
    for file in (DEMO / "pretrain").glob("tokenizer*.json"):
        shutil.copy(file, tmp_path / "duplicate")
    (report,) = stored_evaluations(service, [service.catalog.add(str(tmp_path / "duplicate"))], [suite])
    assert report["checkpoints"][0]["scores"]["correct"]["value"] == 1
