"""What every browser test does as a visitor."""

import re
from contextlib import contextmanager
from urllib.parse import urlencode

from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from scripts.launching import ROOT

LEADING = ("compare", "findings")  # the other tabs are in the More menu
TOYS = ["demo-100", "demo-3000"]


@contextmanager
def script_first(page, source):
    """Run a script before each page's own. Playwright's `add_init_script` cannot be taken back."""
    session = page.context.new_cdp_session(page)
    session.send("Page.enable")
    session.send("Page.addScriptToEvaluateOnNewDocument", {"source": source})
    yield
    if not page.is_closed():
        session.detach()


@contextmanager
def heard(page, event):
    """A list of the page's events of one kind. The tests share a tab, so a listener must not be left on it."""
    events = []

    def note(one):
        events.append(one)

    page.on(event, note)
    try:
        yield events
    finally:
        page.remove_listener(event, note)


def opened(page, tab):
    """The tab's element, once it can be used."""
    view = page.locator(f"#tab-{tab}")
    # Findings has a button only for a run that is still to be reviewed.
    # Each try that `expect` loses costs a description of the whole page, so `wait_for` does the waiting.
    view.locator(".doing" if tab == "findings" else ".go:enabled").wait_for(state="attached", timeout=60_000)
    expect(view).to_be_visible()
    return view


def visit(page, app, tab="compare", **linked):
    """Open a tab, from a link if anything is given."""
    return follow(page, f"{app.url}/?tab={tab}#{urlencode(linked, doseq=True)}")


def follow(page, link):
    page.goto("about:blank")
    page.goto(link)
    return opened(page, re.search(r"tab=(\w+)", link)[1])


def switch(page, tab):
    if tab in LEADING:
        page.locator(f"#tab-{tab}-button").click()
    else:
        page.locator(".more-tabs summary").click()
        page.locator(f"[data-opens={tab}]").click()
    return opened(page, tab)


def offered_tabs(page):
    """The names in the bar, and then those in its More menu."""
    page.locator(".more-tabs summary").click()
    names = page.locator("[role=tab]:visible:not([data-in-menu]), .more-tabs b").all_inner_texts()
    page.locator(".more-tabs summary").click()
    return names


def go(view):
    expect(view.locator(".go.stops")).to_have_count(0)
    view.locator(".go").click()


def choose(view, label, words):
    """Search a dropdown, and take the first that it finds."""
    box = view.get_by_role("combobox", name=label, exact=True)
    box.click()
    box.fill(words)
    view.get_by_role("option").filter(has_text=words).first.click()
    expect(box).to_have_value(re.compile(re.escape(words)))


def unfold(view, name):
    button = view.get_by_role("button", name=name)
    if "open" not in button.get_attribute("class").split():
        button.click()


def slide(view, name, value):
    view.locator(f".settings .{name} input[type=number]:visible").last.fill(str(value))


def pins(view):
    """The letters or numbers on the curve."""
    return view.locator(".textpoint").filter(has_not_text="lowest")


def spoken(page):
    return page.locator(".stepscope.spoken")


def tab_to(page, target, most=150):
    """Reach it with the Tab key alone."""
    target.wait_for()
    for _ in range(most):
        if target.evaluate("element => element === document.activeElement"):
            return
        page.keyboard.press("Tab")
    raise AssertionError(f"the keyboard never reaches {target}")


def axe_findings(page, within="body", impacts=("serious", "critical")):
    found = Axe().run(page, within, {"resultTypes": ["violations"]}).response["violations"]
    return [
        (finding["id"], node["html"][:200], node.get("failureSummary"))
        for finding in found
        if finding["impact"] in impacts
        for node in finding["nodes"][:3]
    ]


def after_any_pick(page):
    """Wait until a click on a curve has picked a checkpoint, if it is going to.

    A pick waits on a timer, in case a second click follows. Timers of one length run in the order they were set.
    """
    delay = re.search(r"DOUBLE_CLICK_MS = (\d+)", (ROOT / "assets/page/chart.js").read_text())[1]
    page.evaluate("(delay) => new Promise((done) => setTimeout(done, delay))", int(delay))
    synced(page)


def synced(page):
    """Wait until the page shows the server's answer to all that the visitor has done."""
    page.evaluate(
        """async () => {
            await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
            await (await import(new URL("page/sync/wire.js", location.origin))).whenCurrent();
        }"""
    )
