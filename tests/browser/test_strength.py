"""The pane's strength slider."""

from playwright.sync_api import expect

from scripts.launching import App
from tests.support.browsing import follow, go, visit
from tests.support.visiting import finished, replies, shared_link


def test_the_slider_makes_another_model_which_a_link_brings_back(page, project):
    with App(project / "out") as app:
        view = visit(page, app, model=["out-base", "out-40"], prompt="Hi", max_tokens=8, seed=1)
        expect(view.locator(".letter-A .strength")).to_be_hidden()
        view.locator(".letter-B .strength input[type=number]").fill("0")
        expect(view.locator(".letter-B .strength")).to_contain_text("Keeps 0%")
        go(view)
        finished(view, 2)
        before_training, at_zero = replies(view)
        assert at_zero == before_training

        view = follow(page, shared_link(page, view))
        expect(view.locator(".letter-B .strength input[type=number]")).to_have_value("0")
        expect(view.locator(".letter-B .facts > .view")).to_contain_text("stepscope save CHECKPOINT@0 --out")
