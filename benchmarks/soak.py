"""Put a server under a crowd on loopback.

python -m benchmarks.soak [--minutes 10] [--clients 32]

Page, gradio_client and OpenAI clients share eight models, two of them adapters, and two places. Some walk away
in mid-reply, and a worker is killed now and then. Beside them a run saves and deletes checkpoints, and is reviewed.
It exits 1 if any promise is broken. Linux only.
"""

import argparse
import itertools
import random
import re
import shutil
import statistics
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from html import unescape
from pathlib import Path
from typing import Any

import httpx
import openai
import psutil
from gradio_client import Client
from gradio_client.exceptions import AppError

from scripts.launching import ROOT, App
from scripts.page_client import PageClient

MODELS = ["demo-100", "demo-1000", "demo-3000", "demo-0", "smollm2-135m", "pythia-70m-143000"]
ADAPTERS = ["aquarium-12", "aquarium-60"]
MODELS += ADAPTERS
MAX_RESIDENT, RAM = 2, 1_500_000_000
HANG_SECONDS = 120
TOY = ROOT / "assets" / "demo" / "pretrain"
CLEAR = ("The model's process stopped", "queue is full", "requests in progress")


@dataclass(frozen=True)
class Request:
    model: str
    prompt: str
    seed: int
    tokens: int
    leaves: bool


class Refused(Exception):
    pass


# Each gives the prompt that the server says it ran and the reply, or None if it walked away.
Prompter = Callable[[Request], tuple[str, str] | None]


def page_client(url: str, number: int) -> Prompter:
    """Ask as a page does, from a loopback address of its own.

    Its two panes have one model, and the first is read.
    """
    transport, key = httpx.HTTPTransport(local_address=f"127.0.1.{number + 1}"), f"{number:032}"
    http = httpx.Client(base_url=url, transport=transport, timeout=HANG_SECONDS)

    def ask(request: Request) -> tuple[str, str] | None:
        link: dict[str, Any] = {"prompt": request.prompt, "max_tokens": request.tokens, "seed": request.seed}
        tab = PageClient(http, "compare", key=key, model=[request.model] * 2, **link)
        tab.press("Compare")
        for count, _ in enumerate(tab.stream()):
            if request.leaves and count > request.tokens % 7:
                return None
        tab.wait()
        html = next(view["html"] for view in tab.views if 'class="chat"' in view["html"])
        failure = re.search(r'role="alert">(.*?)<', html)
        if failure:
            raise Refused(unescape(failure[1]))
        prompt = re.search(r"(?s)went in:\n</b>(.*?)</pre>", html)
        if not prompt or not tab.replies:
            raise RuntimeError(f"the pane has neither a reply nor an error, and the page says: {tab.words}")
        return unescape(prompt[1]), tab.replies[0]

    return ask


def gradio_client(url: str, number: int) -> Prompter:
    client = Client(url, verbose=False)

    def ask(request: Request) -> tuple[str, str] | None:
        job = client.submit(
            [request.model], request.prompt, max_tokens=request.tokens, seed=request.seed, api_name="/compare"
        )
        if request.leaves:
            time.sleep(request.tokens / 100)
            job.cancel()
            return None
        try:
            (result,) = job.result(timeout=HANG_SECONDS)["results"]
        except AppError as error:
            raise Refused(str(error)) from None
        if result["error"]:
            raise Refused(result["error"])
        return result["prompt"], result["text"]

    return ask


def openai_client(url: str, number: int) -> Prompter:
    client = openai.OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0, timeout=HANG_SECONDS)

    def ask(request: Request) -> tuple[str, str] | None:
        text = ""
        options: dict[str, Any] = {
            "max_tokens": request.tokens,
            "seed": request.seed,
            "temperature": 0.8,
            "extra_body": {"top_k": 50},
        }
        try:
            with client.completions.create(
                model=request.model, prompt=request.prompt, echo=True, stream=True, **options
            ) as chunks:
                for chunk in chunks:
                    text += chunk.choices[0].text
                    if request.leaves:
                        return None
        except openai.APIError as error:
            raise Refused(error.message) from None
        return text[: len(request.prompt)], text[len(request.prompt) :]

    return ask


@dataclass
class Record:
    outcomes: Counter[str] = field(default_factory=Counter)
    faults: list[str] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)
    openings: dict[tuple[str, int], Counter[str]] = field(default_factory=dict)  # by model and client
    web: list[tuple[int, int, int]] = field(default_factory=list)  # RSS, threads and descriptors
    most_models: int = 0
    most_ram: int = 0


def visit(ask: Prompter, number: int, record: Record, end: float) -> None:
    chance = random.Random(number)
    while time.monotonic() < end:
        request = Request(
            chance.choice(MODELS),
            f"Visitor {number} said:",
            number,
            chance.randint(24, 64),
            chance.random() < 0.15,
        )
        began = time.monotonic()
        try:
            answer = ask(request)
            record.outcomes["answered" if answer else "walked away"] += 1
            if answer:
                record.seconds.append(time.monotonic() - began)
                record.openings.setdefault((request.model, number), Counter())[answer[1][:24]] += 1
            is_chat = request.model in ADAPTERS  # whose prompt is inside a template
            if answer and (request.prompt not in answer[0] if is_chat else answer[0] != request.prompt):
                record.faults.append(f"client {number} was given the prompt {answer[0]!r}")
        except Refused as refusal:
            reason = next((reason for reason in CLEAR if reason in str(refusal)), None)
            record.outcomes[f"refused: {reason}"] += 1
            if not reason:
                record.faults.append(f"client {number}: {refusal}")
        except Exception as error:
            record.faults.append(f"client {number}: {error!r}")
        time.sleep(chance.uniform(0, 3))


def rotate(out: Path, end: float) -> None:
    """Save and delete checkpoints, as a trainer does that keeps its last three."""
    saves = itertools.cycle(sorted(TOY.glob("checkpoint-*")))
    for step in itertools.count(1):
        shutil.copytree(next(saves), out / f"checkpoint-{step}")
        shutil.rmtree(out / f"checkpoint-{step - 3}", ignore_errors=True)
        if time.monotonic() > end:
            return
        if step > 1:
            time.sleep(5)


def wait_for_first_save(app: App) -> None:
    """Wait until the run is listed. Until then the page says that it is waiting, and shows no button to press."""
    while not any(model["id"].startswith("out") for model in httpx.get(f"{app.url}/models").json()):
        time.sleep(0.1)


def reviewed(app: App, record: Record) -> None:
    """Check the rotating run's review.

    It has waited for the crowd to leave, and must now end with the checkpoints that are there.
    """
    review = Client(app.url, verbose=False).submit("out", api_name="/review").result(HANG_SECONDS)
    if review["errors"] or len(review["checkpoints"]) != 3:
        record.faults.append(
            f"the review looked at {review['checkpoints']}, with the errors {review['errors']}"
        )


def watch(app: App, record: Record, end: float) -> None:
    """Record the workers and memory, as the operating system counts them, and kill a worker now and then."""
    web, chance = psutil.Process(app.process.pid), random.Random(0)
    while time.monotonic() < end:
        serving, ram = [], 0
        with suppress(psutil.Error, OSError):
            workers = web.children()
            for worker in workers:
                ram += worker.memory_info().rss
                if ".gguf" in Path(f"/proc/{worker.pid}/maps").read_text():
                    serving.append(worker)
            if all(worker.is_running() for worker in workers):  # so these were all there at one moment
                record.most_models = max(record.most_models, len(serving))
                record.most_ram = max(record.most_ram, ram)
            if serving and chance.random() < 0.01:
                chance.choice(serving).kill()
                record.outcomes["workers killed"] += 1
        record.web.append((web.memory_info().rss, web.num_threads(), web.num_fds()))
        time.sleep(0.2)


def survivors(app: App, end: Callable[[], None]) -> int:
    for model in MODELS[:2]:
        httpx.post(f"{app.url}/load", json={"model": model}, timeout=HANG_SECONDS).raise_for_status()
    workers = psutil.Process(app.process.pid).children(recursive=True)
    end()
    app.process.wait(10)
    return sum(worker.status() != psutil.STATUS_ZOMBIE for worker in psutil.wait_procs(workers, timeout=3)[1])


def report(record: Record) -> None:
    for (model, number), openings in record.openings.items():
        # A client's seed and prompt are its own, so its replies open alike, bar a near tie that batching tips.
        others = {
            o.most_common(1)[0][0] for (m, n), o in record.openings.items() if n != number and o.total() > 2
        }
        strays = [text for text, _ in openings.most_common()[1:] if text in others and len(text) == 24]
        record.faults += [f"client {number} got another's text from {model}: {text!r}" for text in strays]
    if record.most_models > MAX_RESIDENT or record.most_ram > RAM:
        record.faults.append("a cap was broken")
    print(dict(record.outcomes))
    print(
        f"seconds to a whole answer: median {statistics.median(record.seconds):.1f}, most {max(record.seconds):.1f}"
    )
    print(
        f"at most {record.most_models} models of {MAX_RESIDENT}, and {record.most_ram / 1e6:.0f} MB of {RAM / 1e6:.0f}"
    )
    quarter = len(record.web) // 4
    for column, (name, unit) in enumerate((("RSS in MB", 1e6), ("threads", 1), ("descriptors", 1))):
        means = [
            statistics.mean(row[column] for row in record.web[n * quarter :][:quarter]) / unit
            for n in range(4)
        ]
        print(f"the web process's {name}, by quarter: {', '.join(f'{mean:.0f}' for mean in means)}")
        if means[3] > 1.15 * means[1]:
            record.faults.append(f"the web process's {name} grew")


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--clients", type=int, default=32)
    arguments, record = parser.parse_args(), Record()
    flags = ("--max-resident", MAX_RESIDENT, "--ram", f"{RAM}B")
    with tempfile.TemporaryDirectory() as home:
        out = shutil.copytree(TOY, Path(home, "out"), ignore=shutil.ignore_patterns("checkpoint-*"))
        with App(out, *flags, "--review", env={"STEPSCOPE_HOME": home}) as app:
            kinds = (page_client, gradio_client, openai_client)
            askers = [kinds[number % 3](app.url, number) for number in range(arguments.clients)]
            end = time.monotonic() + 60 * arguments.minutes
            visits = [
                threading.Thread(target=visit, args=(ask, n, record, end), daemon=True)
                for n, ask in enumerate(askers)
            ]
            trainer = threading.Thread(target=rotate, args=(out, end), daemon=True)
            trainer.start()
            wait_for_first_save(app)
            for thread in visits:
                thread.start()
            watch(app, record, end)
            for thread in (*visits, trainer):
                thread.join(max(0, end + HANG_SECONDS - time.monotonic()))
            record.faults += ["a request hung" for thread in visits if thread.is_alive()]
            time.sleep(10)  # a page that has gone is given time to come back
            reviewed(app, record)
            time.sleep(1)
            record.faults += [
                f"{r['id']} is still busy" for r in app.status()["resident"] if r["state"] == "busy"
            ]
            record.faults += [
                f"the app logged: {line[:300]}" for line in app.output.splitlines() if "Traceback" in line
            ]
            left = [survivors(app, app.process.terminate)]
        with App(*flags, env={"STEPSCOPE_HOME": home}) as app:
            left.append(survivors(app, app.process.kill))
    report(record)
    print(f"processes left after SIGTERM: {left[0]}; after SIGKILL: {left[1]}")
    print(
        "\n".join(f"FAULT ({count}): {fault}" for fault, count in Counter(record.faults).items())
        or "No faults."
    )
    sys.exit(bool(record.faults or any(left)))


if __name__ == "__main__":
    main()
