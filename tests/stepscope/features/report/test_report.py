from tests.support.commands import stepscope


def test_a_checkpoint_that_cannot_run_leaves_the_last_report_as_it_was(lab_registry, tmp_path):
    out = tmp_path / "report.html"
    out.write_text("yesterday's")
    made = stepscope("report", "broken", "--registry", lab_registry, "--out", out)
    assert made.returncode == 2 and "truncated" in made.stderr and out.read_text() == "yesterday's"
