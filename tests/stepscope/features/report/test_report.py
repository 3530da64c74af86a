import pytest

from tests.support.commands import stepscope


def test_a_checkpoint_that_cannot_run_leaves_the_last_report_as_it_was(lab_registry, tmp_path):
    out = tmp_path / "report.html"
    out.write_text("yesterday's")
    made = stepscope("report", "broken", "--registry", lab_registry, "--out", out)
    assert made.returncode == 2 and "truncated" in made.stderr and out.read_text() == "yesterday's"


@pytest.mark.long
def test_a_report_shows_labels_and_thresholds_and_exits_as_they_say(tmp_path):
    rows = [
        f'"{prompt}",{label}' for prompt in ("I thank you, my good", "Ay, my") for label in ("lord", "sir")
    ]
    (tmp_path / "s.csv").write_text("\n".join(["prompt,expected", *rows]))
    quick = ("--no-review", "--prompt", "Ay", "--max-tokens", 2)
    required = ("--suite", tmp_path / "s.csv", "--require", "recall:sir >= 50%")
    made = stepscope("report", "demo-3000", *quick, *required, "--out", tmp_path)
    assert made.returncode == 1, made.stderr
    html = (tmp_path / "index.html").read_text()
    assert "✕ Not met" in html
    assert "Wanted sir, gave lord: 2" in html
