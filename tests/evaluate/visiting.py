"""What the tests of both tabs do as a visitor."""

import httpx

from scripts.page_client import PageClient
from tests.support.browsing import axe_findings, tab_to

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
