"""The pane's strength slider. No model is run."""

from playwright.sync_api import expect

from tests.support.browsing import follow, visit
from tests.support.visiting import shared_link


def test_the_slider_makes_another_model_which_a_link_brings_back(page, demo_app):
    view = visit(page, demo_app, model=["aquarium-base", "aquarium-60"])
    view.locator(".letter-B .strength input[type=number]").fill("0.35")
    expect(view.locator(".letter-B .facts > .view")).to_contain_text("stepscope save CHECKPOINT@0.35 --out")
    expect(view.locator(".letter-A .strength")).to_be_hidden()
    link = shared_link(page, view)
    assert "model=aquarium-60%400.35" in link
    expect(follow(page, link).locator(".letter-B .strength input[type=number]")).to_have_value("0.35")
