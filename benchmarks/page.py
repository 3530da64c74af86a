"""python -m benchmarks.page [--against CHECKOUT]: how soon the page can be used in Chromium, and shows a first token.

`--against` names the folder of another version of Stepscope, which takes turns with this one.
"""

import argparse
import tempfile
from collections import defaultdict
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
from playwright.sync_api import Browser, Page, sync_playwright

from benchmarks.speed.table import Samples, ratios, show, spread
from scripts.chromium import launch_chromium
from scripts.launching import ROOT, App

OURS, THEIRS = "this page", "the other"
TOYS = "/?tab=compare#model=demo-100&model=demo-3000&max_tokens=8"
# These run in the page, and give seconds by its own clock.
WHEN_THERE = """(selector) => new Promise((done) => {
    const look = () => (document.querySelector(selector) ? done(performance.now() / 1000) : setTimeout(look, 5));
    look();
})"""
FIRST_TOKEN = """() => new Promise((done) => {
    const tokens = () => document.querySelectorAll(".reply .token").length;
    const [before, began] = [tokens(), performance.now()];
    const note = () => tokens() > before && done((performance.now() - began) / 1000);
    new MutationObserver(note).observe(document.body, { subtree: true, childList: true });
    document.querySelector(".go").click();
})"""


def cpu_seconds() -> float:
    """Sum the CPU time of the browser, the servers and their workers."""
    total = 0.0
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return total


def load(page: Page, address: str, visit: str) -> dict[str, float]:
    page.goto("about:blank")
    began = cpu_seconds()
    page.goto(address, wait_until="commit")
    figures = {f"{visit}: seconds until it can be used": page.evaluate(WHEN_THERE, ".go:enabled")}
    figures[f"{visit}: seconds until the curve is drawn"] = page.evaluate(WHEN_THERE, ".plot .point")
    return figures | {f"{visit}: CPU seconds for all that": cpu_seconds() - began}


def visit(browser: Browser, app: App) -> dict[str, float]:
    """Come with an empty cache, come again, and ask the two toys."""
    with browser.new_context(viewport={"width": 1440, "height": 900}) as context:
        page = context.new_page()
        figures = load(page, app.url + TOYS, "A first visit") | load(page, app.url + TOYS, "A second visit")
        page.wait_for_timeout(500)  # as a visitor reads, the browser finishes compiling
        return figures | {"Seconds from the press to a first token": page.evaluate(FIRST_TOKEN)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", type=Path)
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()
    roots = {OURS: ROOT, THEIRS: arguments.against.resolve()} if arguments.against else {OURS: ROOT}
    measures: dict[str, Samples] = defaultdict(lambda: defaultdict(list))
    with ExitStack() as stack:
        browser = launch_chromium(stack.enter_context(sync_playwright()))
        apps = {}
        for name, root in roots.items():
            home = stack.enter_context(tempfile.TemporaryDirectory())
            apps[name] = stack.enter_context(
                App(root=root, env={"STEPSCOPE_HOME": home, "STEPSCOPE_CHECK": 0})
            )
        for number in range(1 + arguments.rounds):
            for name in reversed(apps) if number % 2 else apps:
                for measure, value in visit(browser, apps[name]).items():
                    if number:  # the first round warms the servers
                        measures[measure][name].append(value)
    for measure, samples in measures.items():
        print(measure)
        show(samples, "median")
        if arguments.against:
            print(f"  {OURS}, against {THEIRS}: {spread(ratios(samples, OURS, THEIRS))}")


if __name__ == "__main__":
    main()
