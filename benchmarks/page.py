"""The page in a real browser, against the page of an earlier commit: python -m benchmarks.page [--rounds 7]

Both run at once, and take turns. Tokens a second are counted in the browser, from the click to the last reply's end.
"""

import argparse
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import psutil
from playwright.sync_api import sync_playwright

from scripts.launching import ROOT, App

PEER = "44234c7"  # the last page that was one gr.HTML on routes of its own
IDLE_SECONDS = 20
LINK = {
    "model": ["smollm2-135m", "smollm2-135m-instruct"],
    "prompt": "Tell me a long story about a dragon.",
    "seed": 1,
}
_CLOCK = """
window.times = {};
addEventListener("click", () => (times.click = performance.now()), true);
new MutationObserver(() => {
  if (document.querySelector(".facts dl")) times.ready ??= performance.now();
  if (document.querySelector(".reply .token")) times.first ??= performance.now();
  if (document.querySelectorAll(".ending").length === 2) times.end ??= performance.now();
}).observe(document, { subtree: true, childList: true });
"""


def one_round(browser: Any, app: App) -> dict[str, float]:
    with browser.new_context(viewport={"width": 1440, "height": 900}) as context:
        context.set_default_timeout(600_000)
        context.add_init_script(_CLOCK)
        page = context.new_page()
        page.goto(f"{app.url}/#{urlencode(LINK, doseq=True)}")
        page.wait_for_function("times.ready")
        page.wait_for_timeout(4000)  # for plotly.js to be parsed
        page.locator(".composer :is(.send, .go)").first.click()
        page.wait_for_function("times.end", polling=500)
        times, tokens = page.evaluate("times"), page.locator(".reply .token").count()
    return {
        "tokens a second": 1000 * tokens / (times["end"] - times["click"]),
        "ms to the first token": times["first"] - times["click"],
        "ms until the page can be used": times["ready"],
    }


def idle_share(app: App) -> float:
    """Of one core, for the web process and its workers."""
    web = psutil.Process(app.process.pid)
    processes = [web, *web.children(recursive=True)]
    before = sum(sum(process.cpu_times()[:2]) for process in processes)
    time.sleep(IDLE_SECONDS)
    return (sum(sum(process.cpu_times()[:2]) for process in processes) - before) / IDLE_SECONDS


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    rounds = parser.parse_args().rounds
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        archive = subprocess.run(["git", "archive", PEER], cwd=ROOT, check=True, capture_output=True).stdout
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"])
        env = {"STEPSCOPE_HOME": Path(folder, "home"), "STEPSCOPE_CHECK": 0}
        with App(env=env) as ours, App(env=env, root=Path(folder)) as peer:
            pairs = [[one_round(browser, app) for app in (ours, peer)] for _ in range(rounds + 1)][1:]
            print("| measure | now | the peer | ratio (least to most) |\n|---|---|---|---|")
            for name in pairs[0][0]:
                now, then = (statistics.median(pair[side][name] for pair in pairs) for side in (0, 1))
                ratios = sorted(a[name] / b[name] for a, b in pairs)
                spread = f"{statistics.median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})"
                print(f"| {name} | {now:.0f} | {then:.0f} | {spread} |")
            time.sleep(10)
            print(f"\nIdle, with four models loaded: {idle_share(ours):.1%} of a core", end="")
            browser.new_page().goto(ours.url)
            time.sleep(8)
            print(f"; with a page open, {idle_share(ours):.1%}")


if __name__ == "__main__":
    main()
