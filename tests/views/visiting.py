"""What the browser tests of Compare, Timeline and Diff have in common."""

from playwright.sync_api import expect

from tests.support.browsing import synced, unfold


def finished(view, turns):
    expect(view.locator(":is(.pane, .moment) .turn:not(.writing)")).to_have_count(turns)
    expect(view.locator(".go.stops")).to_have_count(0)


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
    asked, complaints = [], []
    page.on("request", lambda request: asked.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.goto("about:blank")
    page.context.set_offline(True)
    asked.clear()
    complaints.clear()
    page.goto(path.as_uri())
    assert (asked, complaints) == ([path.as_uri()], [])


def stayed_text(page):
    return page.evaluate("window.hacked") is None and not page.locator(".stepscope :is(img, script)").count()
