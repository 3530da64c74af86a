"""What every browser test does as a visitor."""

from urllib.parse import urlencode

from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect


def visit(page, app, tab, **linked):
    """Open a tab, from a link if anything is given, and return the tab's element once it can be used."""
    page.goto(f"{app.url}/?tab={tab}#{urlencode(linked, doseq=True)}")
    view = page.locator(f"[data-view={tab}]")
    expect(view.locator(".examples .chip").first).to_be_visible()
    return view


def tab_to(page, target, most=80):
    """Reach it with the Tab key alone."""
    target.wait_for()
    for _ in range(most):
        if target.evaluate("element => element === document.activeElement"):
            return
        page.keyboard.press("Tab")
    raise AssertionError(f"the keyboard never reaches {target}")


def axe_findings(page, within="#stepscope", impacts=("serious", "critical")):
    found = Axe().run(page, within, {"resultTypes": ["violations"]}).response["violations"]
    return [
        (finding["id"], node["html"][:200], node.get("failureSummary"))
        for finding in found
        if finding["impact"] in impacts
        for node in finding["nodes"][:3]
    ]
