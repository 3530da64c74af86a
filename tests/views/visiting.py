"""What the browser tests of Compare, Timeline and Diff have in common."""

from playwright.sync_api import expect


def finished(view, turns):
    expect(view.locator(":is(.pane, .moment) .turn:not(.writing)")).to_have_count(turns)
    expect(view.get_by_role("button", name="Stop")).to_have_count(0)


def replies(view):
    return view.locator(":is(.pane, .moment) .reply").all_text_contents()


def click_curve(page, view, across):
    """Click near the top of the first panel, far from any line, this share of the way along it."""
    area = view.locator(".nsewdrag").first
    area.scroll_into_view_if_needed()
    box = area.bounding_box()
    page.mouse.click(box["x"] + across * box["width"], box["y"] + 5)


def shared_link(page, view):
    view.get_by_role("button", name="Share").click()
    link = page.get_by_role("textbox", name="Link").input_value()
    page.keyboard.press("Escape")
    return link


def saved_page(page, view, path):
    view.get_by_role("button", name="Share").click()
    with page.expect_download() as download:
        page.get_by_role("button", name="Download the page").click()
    download.value.save_as(path)
    page.keyboard.press("Escape")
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
    return page.evaluate("window.hacked") is None and not page.locator("#stepscope :is(img, script)").count()
