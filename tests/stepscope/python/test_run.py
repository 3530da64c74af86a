"""`stepscope.open`."""

import shutil
import subprocess
import sys

import gradio as gr
import nbformat
import pandas as pd
import psutil
import pytest
from nbclient import NotebookClient

import stepscope
from scripts.launching import ROOT
from tests.support import tiny
from tests.support.helpers import DEMO

pytestmark = pytest.mark.long

ROWS = [{"prompt": "I thank you, my good", "expected": "lord"}, {"prompt": "Ay, my", "expected": "cheese"}]


def test_importing_it_imports_and_starts_nothing():
    code = "import sys; before = set(sys.modules); import stepscope; print(*set(sys.modules) - before)"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).split() == ["stepscope"]


def test_the_commands_and_the_python_interface_start_without_the_slow_imports():
    code = "import sys, stepscope.cli, stepscope.python.run; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).split()
    assert not {"gradio", "pandas", "plotly", "scipy", "torch", "transformers"} & set(imported)


@pytest.mark.spawned_workers
def test_a_run_that_is_still_training(tmp_path):
    out = shutil.copytree(DEMO / "pretrain", tmp_path / "out", ignore=shutil.ignore_patterns("checkpoint-*"))
    before = set(psutil.Process().children())
    with stepscope.open(out, threads=1) as run:
        assert run.checkpoints == []
        with pytest.raises(stepscope.UserError, match="No checkpoint has been saved"):
            run.compare("Hi")
        for step in (3000, 30):
            shutil.copytree(DEMO / f"pretrain/checkpoint-{step}", out / f"checkpoint-{step}")
        assert [(one.id, one.step) for one in run.checkpoints] == [("out-30", 30), ("out-3000", 3000)]

        early, late = run.compare("I thank you, my good", temperature=0, max_tokens=3)
        assert (early.model, late.model, late.text[:5]) == ("out-30", "out-3000", " lord")
        with pytest.raises(stepscope.UserError, match="temperatur"):
            run.compare("Hi", temperatur=0)
        for rows in (ROWS, pd.DataFrame(ROWS), iter(ROWS)):
            frame = run.evaluate(rows, max_tokens=4).to_pandas()
            assert frame[["step", "correct"]].to_numpy().tolist() == [[30, 0], [3000, 0.5]]
        assert set(psutil.Process().children()) > before
    assert set(psutil.Process().children()) <= before
    with pytest.raises(stepscope.UserError, match="closed"):
        run.compare("Hi")


def test_a_models_markup_stays_text_in_a_notebook(tmp_path):
    tok = tiny.tokenizer()
    tok.add_tokens(["<script>"])
    with stepscope.open(tiny.save(tiny.scripted(tok, [260]), tmp_path / "model", tok), threads=1) as run:
        replies = run.compare("\n", temperature=0, max_tokens=1)
    assert replies[0].text == "<script>" and "&lt;script&gt;" in replies._repr_html_()


def test_the_page_goes_inside_a_blocks_of_your_own():
    with stepscope.open("demo-0") as run, gr.Blocks() as demo:
        gr.Markdown("Mine")
        run.ui().render()
    labels = [block.label for block in demo.blocks.values() if isinstance(block, gr.Tab)]
    assert labels.count("Findings") == 1 and demo.fns


def test_on_colab_the_page_gets_no_public_link_unless_one_is_asked_for(monkeypatch):
    # None lets Gradio share on Colab.
    monkeypatch.setattr(gr.Blocks, "launch", lambda _, share=None, **__: share)
    with stepscope.open("demo-0") as run:
        page = run.ui()
        assert (page.launch(), page.launch(share=True)) == (False, True)


@pytest.mark.slow
def test_the_example_notebook_runs_on_a_real_kernel_and_leaves_no_worker():
    notebook = nbformat.read(ROOT / "examples/notebook.ipynb", 4)
    check = "import psutil; assert not psutil.Process().children(), psutil.Process().children()"
    notebook.cells.append(nbformat.v4.new_code_cell(check))
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": ROOT}}).execute()
    shown = [
        one.get("data", {}).get("text/html") for cell in notebook.cells for one in cell.get("outputs", ())
    ]
    checkpoints, replies, scores, review, page = filter(None, shown)
    assert "demo-300" in checkpoints and "demo-3000" in replies and "bits_per_byte" in scores
    printed = [one.get("text", "") for cell in notebook.cells for one in cell.get("outputs", ())]
    # A notebook cannot erase a line, and would show every frame of a bar.
    assert "\x1b[2K" not in "".join(printed)
    assert "real words" in review and "<iframe" in page


def test_plain_functions_grade_and_thresholds_hold_their_scores():
    def style(reply, expected):
        return {"has_answer": expected in reply, "short": len(reply) < 100, "unknown": None}

    with stepscope.open("demo-3000", threads=1) as run:
        graders = [style, lambda reply: 0.25, "not_regex:lord"]
        require = ["style:short >= 100%", "not_regex >= 100%"]
        scores = run.evaluate(ROWS, max_tokens=4, graders=graders, require=require)
        with pytest.raises(stepscope.UserError, match=r"none of the items\. Did you mean 'style:short'"):
            run.evaluate(ROWS, max_tokens=4, graders=style, require="style:shrot >= 1")
        with pytest.raises(stepscope.UserError, match="Two graders have one name"):
            run.evaluate(ROWS, graders=[lambda reply: 1, lambda reply: 0])
    (row,) = scores.to_list()
    assert (row["style:has_answer"], row["style:short"], row["grader"]) == (0.5, 1, 0.25)
    assert "style:unknown" not in row
    assert not scores.passed
    assert scores.unmet == ["demo-3000 does not meet not_regex >= 100%. It is 0%."]
