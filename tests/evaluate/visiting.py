"""What the tests of both tabs do as a visitor."""

import json

import httpx

from tests.support.browsing import axe_findings, tab_to

MARKUP = '<script>window.hit = 1</script><img src=x onerror="window.hit = 1">'


def post(app, path, **body):
    return httpx.post(f"{app.url}/page/{path}", json=body, timeout=300)


def messages(response):
    """Without the empty ones, which only keep the connection alive."""
    assert response.status_code == 200, response.text
    return [message for message in map(json.loads, response.text.splitlines()) if message]


def press(page, target):
    tab_to(page, target, most=150)
    page.keyboard.press("Enter")


def check_access(page, name):
    """On a desk in the light, and on a phone in the dark."""
    for width, dark in ((1440, False), (390, True)):
        page.set_viewport_size({"width": width, "height": 900})
        page.evaluate("dark => document.body.classList.toggle('dark', dark)", dark)
        page.wait_for_function(
            "document.documentElement.scrollWidth <= innerWidth && !document.getAnimations().length"
        )
        assert axe_findings(page, f"[data-view={name}]") == []
