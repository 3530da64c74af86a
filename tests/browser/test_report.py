"""The report that the command writes, opened offline."""

import json

from playwright.sync_api import expect

from tests.support.browsing import axe_findings
from tests.support.commands import stepscope
from tests.support.odd_checkpoints import MARKUP, copy_of
from tests.support.visiting import click_curve, open_offline, replies, stayed_text


def test_a_run_and_its_evaluation_become_one_page_that_works_offline(page, tmp_path):
    run = tmp_path / "my run"
    for step in (30, 3000):
        copy_of(step, run / f"checkpoint-{step}")
    rows = (f"{step},{'nan' if step == 900 else 6 - step / 1000}" for step in range(0, 3001, 10))
    (run / "log.csv").write_text("\n".join(["step,loss", *rows]))
    items = (
        {"prompt": f"ROMEO {n}:", "expected": " my lord", "category": [MARKUP, "b"][n % 2]} for n in range(12)
    )
    (tmp_path / "suite.jsonl").write_text("\n".join(map(json.dumps, items)))
    assert stepscope("eval", run, "--suite", tmp_path / "suite.jsonl", "--max-tokens", 4).returncode == 0

    out = tmp_path / "new folder" / "report.html"
    asked = ("--prompt", "ROMEO:", "--prompt", MARKUP, "--seed", 9, "--max-tokens", 16)
    made = stepscope("report", run, *asked, "--suite", tmp_path / "suite.jsonl", "--out", out)
    assert made.returncode == 0, made.stderr
    assert str(tmp_path) not in out.read_text()
    compared = stepscope(
        "compare", run / "checkpoint-3000", "--prompt", "ROMEO:", "--seed", 9, "--max-tokens", 16, "--json"
    )
    last = json.loads(compared.stdout)["results"][0]["text"]

    open_offline(page, out)
    section = page.locator(".timeline").first
    assert len(replies(page)) == 4 and replies(page)[1] == last
    # The gap in the log stays a gap.
    expect(section.locator(".trace").nth(1).locator(".js-line")).to_have_count(2)
    assert (
        len({*section.locator(".moment .token").evaluate_all("(all) => all.map((t) => t.dataset.sure)")}) > 2
    )
    section.get_by_role("slider").fill("1")
    assert section.locator(".spotlight .reply").text_content() == last
    click_curve(page, section, 0.02)
    expect(section.get_by_role("slider")).to_have_value("0")
    expect(page.locator(".evaluation table").first.locator("tr")).to_have_count(3)
    expect(page.locator(".evaluation [data-verdict=worse]").first).to_be_visible()  # no speech opens so
    expect(page.locator(".evaluation")).to_contain_text(MARKUP)
    assert stayed_text(page) and axe_findings(page) == []
    page.add_style_tag(content="h1 { color: #eee !important }")
    assert [finding[0] for finding in axe_findings(page)] == ["color-contrast"]  # so axe is looking
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == 390
