import threading
import time
from dataclasses import replace

from scripts.launching import ROOT
from stepscope.service import Answer, make_ask

DEMO = ROOT / "assets" / "demo"
REFERENCES = ROOT / "tests" / "references"  # checkpoints that each upstream project's own code made


def until(condition, seconds=120, pause=0.02):
    """The condition's first true value. The limit is only there to end a hang."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(pause)
    return value


class Following:
    """Reads a stream in the background, as an interface would."""

    def __init__(self, stream):
        self.stream = stream
        self.events = []
        self.answers = [Answer("") for _ in stream.cancelled]
        self._thread = threading.Thread(target=self._read, daemon=True)
        self._thread.start()

    def _read(self):
        for batch in self.stream.batches():
            for channel, event in batch:
                self.events.append(event)
                self.answers[channel].absorb(event)

    def wait(self):
        self._thread.join()
        return self.answers


def ask(service, *models, prompt="ROMEO:", visitor="", **settings):
    asks = [make_ask(model, prompt, {"max_tokens": 12} | settings, seed=1) for model in models]
    return Following(service.compare(asks, visitor))


def endless(request):
    """An Ask or a Generate whose reply never ends by itself. No interface lets so long a one through."""
    return replace(request, sampling=replace(request.sampling, max_tokens=10**9))


def ask_endlessly(service, *models, visitor=""):
    asks = [endless(make_ask(model, "ROMEO:", {}, seed=1)) for model in models]
    return Following(service.compare(asks, visitor))
