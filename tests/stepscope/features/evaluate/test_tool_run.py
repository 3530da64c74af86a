"""A run that was trained to call tools, held against the figures of plain transformers and PEFT."""

import json

import pytest

import stepscope as api
from engines.generation.calling import IGNORES_TOOLS
from tests.stepscope.suites.test_tool_rows import CASE
from tests.support.commands import stepscope
from tests.support.tool_run import FIGURES, RUN, TOOLS

pytestmark = pytest.mark.long

SUITE = RUN / "suite.jsonl"


def test_the_command_gives_the_figures_of_an_independent_script():
    done = stepscope("eval", RUN / "out", "--suite", SUITE, "--gate", "tool_use", "--json")
    checkpoints = json.loads(done.stdout)["checkpoints"]
    assert [str(one["step"]) for one in checkpoints] == list(FIGURES)
    for checkpoint, theirs in zip(checkpoints, FIGURES.values(), strict=True):
        ours = {name: checkpoint["scores"][name]["value"] for name in theirs}
        assert ours.pop("bits_per_byte") == pytest.approx(theirs["bits_per_byte"], rel=0.01)
        assert ours == pytest.approx({name: theirs[name][0] / theirs[name][1] for name in ours})
    assert done.returncode == 1
    assert "out-300 is clearly worse than out-200" in done.stderr


def test_python_scores_calls_and_a_chat_gets_the_runs_own_tools():
    with api.open(RUN / "out", tools=str(RUN / "tools.json")) as run:
        rows = [json.loads(line) for line in SUITE.read_text().splitlines()]
        without_tools = [{"messages": row["messages"]} for row in rows]
        (scores,) = run.evaluate(without_tools, "out-300").to_list()
        question = "How warm is Lima in celsius?"
        (own,) = run.compare(question, "out-200", temperature=0)
        (other,) = run.compare(question, "out-200", max_tokens=1, tools=TOOLS[:1])
    assert (scores["tool_use"], scores["argument:get_weather.unit"]) == (30 / 40, 9 / 16)
    assert own.to_json()["tool_calls"] == [
        {"name": "get_weather", "arguments": {"city": "Lima", "unit": "celsius"}}
    ]
    assert ["set_timer" in reply.started.prompt for reply in (own, other)] == [True, False]


def test_a_report_shows_the_scores_of_calls(tmp_path):
    done = stepscope(
        "report", RUN / "out", "--suite", SUITE, "--no-review", "--prompt", "Hi", "--out", tmp_path / "r.html"
    )
    assert done.returncode == 0, done.stderr
    page = (tmp_path / "r.html").read_text()
    assert "Calls when it should" in page
    assert "get_weather.unit" in page


def test_a_template_that_ignores_tools_is_said_to():
    done = stepscope("eval", "demo-chat-400", "--suite", CASE / "calls.jsonl", "--json")
    (checkpoint,) = json.loads(done.stdout)["checkpoints"]
    assert IGNORES_TOOLS in checkpoint["notes"]
    assert checkpoint["scores"]["tool_use"]["value"] == 0
