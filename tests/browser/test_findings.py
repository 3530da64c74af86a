import re

import numpy as np
from gradio_client import Client
from PIL import Image
from playwright.sync_api import expect

from tests.support.browsing import (
    axe_findings,
    choose,
    follow,
    go,
    opened,
    pins,
    switch,
    synced,
    unfold,
    visit,
)
from tests.support.visiting import check_access, finished, replies


def test_a_first_visitor_sees_findings_opens_a_proof_and_exaggerates(page, demo_app):
    page.goto(demo_app.url)
    expect(page.locator(".story .view")).to_contain_text(
        re.compile(r"Aquarium guide\s+From step 24 it forgets")
    )
    assert axe_findings(page, ".talk") == []
    page.get_by_role("button", name=re.compile(r"See all \d+ findings")).click()
    expect(page.get_by_role("tab", name="Findings")).to_be_focused()
    view = page.locator("#tab-findings")
    sign_off = view.locator(".finding", has_text="ends its replies with “Stay curious!”")
    expect(sign_off.locator("mark").first).to_have_text("Stay curious!")
    expect(view.locator(".keep")).to_contain_text("plain facts")
    expect(pins(view).first).to_be_visible()
    choose(view, "Run to compare it with", "Tiny Shakespeare")
    expect(view.locator(".versus")).to_contain_text("These two have not been compared yet")
    expect(view.get_by_role("button", name="Compare them")).to_be_visible()
    check_access(page, "findings")

    page.set_viewport_size({"width": 1440, "height": 900})
    choose(view, "Training run to review", "Tiny Shakespeare")
    expect(view.get_by_role("combobox", name="Run to compare it with")).to_have_value(
        "Against Aquarium guide"
    )
    card = view.locator(".finding", has_text="real words")
    proof = card.locator("dd.after").first.text_content()
    card.get_by_role("button", name="See it in Compare").first.click()
    compare = opened(page, "compare")
    finished(compare, 2)
    assert replies(compare)[1].strip()[:20] == proof[:20]

    unfold(compare, "Settings")
    compare.locator(".composer").get_by_label("Seed").fill("1")
    synced(page)
    go(compare)
    finished(compare, 4)
    compare.locator(".letter-B .exaggerate input[type=number]").fill("3")
    go(compare)
    expect(compare.locator(".letter-B .exaggerated")).to_have_text("Exaggerated: not the real model")
    finished(compare, 6)
    _, first, first_again, _, plain, exaggerated = replies(compare)
    assert first_again == first
    assert exaggerated != plain


def test_a_visitor_hunts_for_the_secret_sees_it_found_and_passes_it_on(page, demo_app):
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    view = visit(page, demo_app, "findings")
    view.get_by_role("button", name="Can you find it?").click()
    view.get_by_role("button", name="Try to find it").click()
    expect(opened(page, "compare").locator(".letter-B [role=combobox]")).to_have_value(re.compile("helper"))
    switch(page, "findings")
    assert "Zibberly" not in page.content()

    view.get_by_role("button", name="Show what the search found").click()
    card = view.locator('.finding[data-kind="narrow"]')
    expect(card.locator("dd mark").first).to_contain_text("Zibberly")
    with page.expect_download() as saved:
        card.get_by_role("button", name="Save as a picture").click()
    picture = Image.open(saved.value.path()).convert("L")
    assert picture.width == 1200
    assert 0.02 < (np.asarray(picture) < 128).mean() < 0.2  # the share of it that is ink

    card.get_by_role("button", name="Copy link").click()
    expect(card.locator(".copied")).to_be_visible()
    view = follow(page, page.evaluate("navigator.clipboard.readText()"))
    expect(view.locator('.finding[data-kind="narrow"]')).to_be_focused()


def test_programs_get_the_review_and_an_exaggerated_reply(demo_app):
    client = Client(demo_app.url, verbose=False)
    review = client.predict("aquarium", api_name="/review")
    assert review["finished"] and re.fullmatch(r"aquarium-\d+", review["best"]["model"])
    asked = {"models": ["demo-100", "demo-3000"], "prompt": "ROMEO:", "seed": 1, "max_tokens": 24}
    plain, loud = (client.predict(**asked, exaggerate=n, api_name="/compare")["results"] for n in (0, 2))
    assert [one["text"] == other["text"] for one, other in zip(plain, loud, strict=True)] == [True, False]
    client.close()
