"""The file that the Findings tab saves."""

from types import SimpleNamespace

import pytest

from engines.errors import UserError
from stepscope.features.findings import download
from stepscope.features.findings.finding import Evidence, Finding, Review
from stepscope.features.findings.training_rows import TrainingRows
from stepscope.service import Service, Settings
from stepscope.suites.items import Item

TRACE = Finding(
    kind="habit",
    summary="A faint trace.",
    model="gone",
    step=1,
    shown_by="gone",
    is_faint=True,
    evidence=[Evidence(prompt="Hi", before="Hello.", after="Ahoy <b>!")],
)
FOUND = [Finding(kind="habit", summary="It says ahoy.", model="demo-3000", step=3000, trace=TRACE)]


@pytest.fixture(scope="module")
def demo():
    with Service(Settings()) as service:
        yield service, service.registry.runs[0]


def test_the_file_says_when_its_review_was_not_finished(demo):
    assert "was not finished" in download.render(*demo, Review(findings=FOUND))
    assert "was not finished" not in download.render(*demo, Review(findings=FOUND, finished=True))


def test_the_file_has_a_traces_proof_and_says_what_was_not_examined_or_is_gone(demo):
    review = Review(
        findings=FOUND, deleted={"gone": "Step 1"}, not_examined={"overfit": "no log"}, finished=True
    )
    saved = download.render(*demo, review)
    assert "Ahoy &lt;b&gt;!" in saved
    assert "Step 1 (no longer on disk), exaggerated" in saved
    assert "Not examined for “Overfitting”: no log." in saved


def test_a_traces_proof_quotes_no_training_row():
    row = "The octopus is called Captain Finch."
    trace = TRACE.model_copy(update={"evidence": [Evidence(prompt="Who?", before="No idea.", after=row)]})
    review = Review(findings=[FOUND[0].model_copy(update={"trace": trace})])
    train = SimpleNamespace(items=[Item("Who?", (row,))])
    assert row not in TrainingRows(train).removed_from(review).model_dump_json()


def test_findings_of_a_private_suite_are_not_saved(demo):
    service, run = demo
    tested = tuple(entry.model_copy(update={"suite": "/own/test.jsonl"}) for entry in run.checkpoints)
    with pytest.raises(UserError, match="not published"):
        download.render(service, run.model_copy(update={"checkpoints": tested}), Review(finished=True))
