"""What the tests of several tabs do as a visitor."""

import httpx
from playwright.sync_api import expect

from scripts.page_client import PageClient
from tests.support.browsing import axe_findings, heard, synced, tab_to, unfold


def finished(view, turns):
    expect(view.locator(":is(.pane, .moment) .turn:not(.writing)")).to_have_count(turns)
    expect(view.locator(".go.stops")).to_have_count(0)


def switch_lens_on(view):
    """The server answers the switch, and until then a click on a token opens nothing."""
    view.get_by_label("Token lens").check()
    expect(view.page.locator(".lens:visible")).to_have_count(1)


def replies(view):
    return view.locator(":is(.pane, .moment) .reply").all_text_contents()


def click_curve(page, view, across):
    """Click near the top of the first panel, far from any line, this share of the way along it."""
    area = view.locator(".nsewdrag").first
    area.scroll_into_view_if_needed()
    box = area.bounding_box()
    page.mouse.click(box["x"] + across * box["width"], box["y"] + 5)


def shared_link(page, view):
    unfold(view, "Share")
    synced(page)
    link = view.get_by_role("textbox", name="Link").input_value()
    view.get_by_role("button", name="Share").click()
    return link


def saved_page(page, view, path):
    unfold(view, "Share")
    with page.expect_download() as download:
        view.get_by_role("button", name="Download the page").click()
    download.value.save_as(path)
    view.get_by_role("button", name="Share").click()
    return path


def open_offline(page, path):
    """Open a report, and check that it asks for nothing and that its own script is allowed to run."""
    page.goto("about:blank")
    page.context.set_offline(True)
    with heard(page, "request") as asked, heard(page, "console") as complaints:
        page.goto(path.as_uri())
    assert [request.url for request in asked] == [path.as_uri()]
    assert [message.text for message in complaints] == []


def stayed_text(page):
    return page.evaluate("window.hacked") is None and not page.locator(".stepscope :is(img, script)").count()


MARKUP = '<script>window.hit = 1</script><img src=x onerror="window.hit = 1">'


def client(app, panel, **more):
    return PageClient(httpx.Client(base_url=app.url, timeout=300), panel, **more)


def press(page, target):
    tab_to(page, target)
    page.keyboard.press("Enter")


def check_access(page, name):
    """On a desk in the light, and on a phone in the dark."""
    for width, dark in ((1440, False), (390, True)):
        page.set_viewport_size({"width": width, "height": 900})
        page.evaluate("dark => document.body.classList.toggle('dark', dark)", dark)
        page.wait_for_function("document.documentElement.scrollWidth <= innerWidth")
        page.wait_for_function("document.getAnimations().every((one) => one.playState === 'finished')")
        assert axe_findings(page, f"#tab-{name}") == []
