"""The first screen quotes a review only for the very checkpoints that it read."""

import json
import shutil

import pytest
import yaml

from scripts.launching import ROOT
from stepscope.features.compare.opening import Opening, first_panes
from stepscope.features.findings import Evidence, Finding, reviewer_of, story
from tests.support.helpers import DEMO

REAL_WORDS = ("demo-0", "demo-3000")  # the two that the toy's finding about real words quotes


@pytest.fixture
def toy(service, tmp_path, monkeypatch, turns_by_hand):
    """Make a service on a copy of the toy run, whose saved review is open."""
    monkeypatch.setattr(story, "LOOK_SECONDS", 0)
    shutil.copytree(DEMO, tmp_path / "assets/demo")
    run = yaml.safe_load((ROOT / "registry.yaml").read_text())["runs"][0]
    run["findings"] = str(DEMO / "findings.json")

    def make(**stated):
        (tmp_path / "registry.yaml").write_text(json.dumps({"version": 1, "runs": [run], **stated}))
        made = service(registry=tmp_path / "registry.yaml")
        made.catalog.refresh()
        reviewer_of(made).take_turn()
        return made

    return make


def stored(service, *models):
    entries = [service.entry(model) for model in models]
    return [Opening.of(service, entries).stored(entry).striptags() for entry in entries]


def test_an_owners_run_opens_on_its_first_finding_unless_they_chose_the_panes(toy):
    service = toy()
    first = reviewer_of(service).status(service.registry.runs[0]).review.findings[0]
    assert first_panes(service) == (first.baseline, first.shown_by)
    assert " ".join(first.evidence[0].after.split()) in stored(service, *first_panes(service))[1]
    assert first_panes(toy(selection=["demo-30", "demo-100"])) == ("demo-30", "demo-100")


def test_replies_are_shown_only_for_the_weights_that_gave_them(toy, tmp_path):
    service = toy()
    before, after = stored(service, *REAL_WORDS)
    assert before and after and before != after
    assert stored(service, "demo-3000", "demo-30", "demo-0") == [after, "", before]
    assert stored(service, "demo-0", "demo-1000") == ["", ""]

    pretrain = tmp_path / "assets/demo/pretrain"
    shutil.copy(pretrain / "checkpoint-30/model.safetensors", pretrain / "checkpoint-3000")
    service.catalog.refresh()
    assert stored(service, *REAL_WORDS) == ["", ""]
    assert stored(toy(), *REAL_WORDS) == ["", ""]


@pytest.mark.parametrize(
    ("kind", "more", "count"),
    [
        ("habit", {}, 1),
        ("memorised", {}, 0),
        ("habit", {"settings": {"exaggerate": 2}}, 0),
        ("habit", {"earlier": [{"role": "system", "content": "Be brief."}]}, 0),
    ],
)
def test_only_what_a_checkpoint_wrote_by_itself_from_the_prompt_is_quoted(service, kind, more, count):
    before, after = REAL_WORDS
    evidence = Evidence(prompt="A", before="b", after="c", **more)
    finding = Finding(
        kind=kind, summary="", model=after, step=1, baseline=before, shown_by=after, evidence=[evidence]
    )
    entries = {entry.id: entry for entry in service().entries}
    assert len(story.plain_evidence(finding, entries)) == count
