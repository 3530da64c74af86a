"""The page on a phone, inside another site's frame that is as tall as its content, as on huggingface.co."""

from pathlib import Path

from playwright.sync_api import expect

from tests.support.browsing import go, opened, switch
from tests.support.helpers import until

SCREEN = {"width": 390, "height": 700}


def is_on_screen(element):
    box = element.bounding_box()  # which counts from the top of the screen, and not of the frame
    return box is not None and 0 <= box["y"] <= SCREEN["height"] - box["height"]


def test_the_frame_fits_the_page_and_what_floats_stays_on_the_screen(page, site):
    page.set_viewport_size(SCREEN)
    link = f"{site.url}/?tab=compare#model=endless&model=demo-chat-60&prompt=Hello&max_tokens=1024"
    page.goto(f"{Path(__file__).with_name('frame.html').as_uri()}#{link}")
    frame = page.frame_locator("iframe")
    view = opened(frame, "compare")

    def fits():
        spare = frame.locator("footer").evaluate("(end) => innerHeight - end.getBoundingClientRect().bottom")
        return 0 <= spare < 100

    view.locator(".plot .point").first.wait_for()
    until(fits, 30)
    go(view)
    stop = view.locator(".go.stops")
    until(lambda: page.evaluate("scrollY") > 100, 30)  # to the replies
    until(lambda: is_on_screen(view.locator(".letter-A .chat")) and is_on_screen(stop), 30)
    for place in (900, 0):
        page.evaluate("(place) => scrollTo(0, place)", place)
        until(lambda: is_on_screen(stop) and stop.bounding_box()["y"] > SCREEN["height"] - 100, 30)

    # A tip opens upwards from the bottom of the screen, although the frame goes on below.
    term = view.locator(".curve .term").first
    term.evaluate("(term) => term.scrollIntoView({ block: 'end' })")
    until(lambda: is_on_screen(stop) and page.evaluate("scrollY") > 100, 30)
    term.focus()
    assert is_on_screen(frame.locator(".tip"))
    stop.click()
    expect(view.locator(".letter-A .ending")).to_have_text("Stopped")
    until(lambda: not site.far.talking)

    for tab in ("findings", "blind"):  # a longer one, and a shorter one
        switch(frame, tab)
        until(fits, 30)
