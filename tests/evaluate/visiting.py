"""What the tests of both tabs do as a visitor."""

import json

import httpx
from axe_playwright_python.sync_playwright import Axe

MARKUP = '<script>window.hit = 1</script><img src=x onerror="window.hit = 1">'


def post(app, path, **body):
    return httpx.post(f"{app.url}/page/{path}", json=body, timeout=300)


def messages(response):
    """Without the empty ones, which only keep the connection alive."""
    assert response.status_code == 200, response.text
    return [message for message in map(json.loads, response.text.splitlines()) if message]


def open_tab(page, app, name):
    page.goto(f"{app.url}/?tab={name}")
    view = page.locator(f'[data-view="{name}"]')
    view.locator(".chip").first.wait_for()
    return view


def press(page, target, key="Enter"):
    """Reach it with the Tab key alone."""
    target.wait_for()
    for _ in range(150):
        if target.evaluate("element => element === document.activeElement"):
            return page.keyboard.press(key)
        page.keyboard.press("Tab")
    raise AssertionError(f"the keyboard never reaches {target}")


def check_access(page, name):
    """On a desk in the light, and on a phone in the dark."""
    for width, dark in ((1440, False), (390, True)):
        page.set_viewport_size({"width": width, "height": 900})
        page.evaluate("dark => document.body.classList.toggle('dark', dark)", dark)
        page.wait_for_function(
            "document.documentElement.scrollWidth <= innerWidth && !document.getAnimations().length"
        )
        found = Axe().run(page, context=f'[data-view="{name}"]').response["violations"]
        assert not [
            (one["id"], one["nodes"][0]["html"]) for one in found if one["impact"] in ("serious", "critical")
        ]
