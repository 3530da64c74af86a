"""Bytes in, text out: only whole characters, and nothing of a stop string."""

import codecs
from collections.abc import Iterable


class TextStream:
    def __init__(self, stop: Iterable[str] = ()) -> None:
        self._stop = [text for text in stop if text]
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._held = ""
        self.stopped = False

    def feed(self, piece: bytes) -> str:
        """The text that is now certain."""
        return self._release(self._decoder.decode(piece))

    def finish(self) -> str:
        """Whatever was held back for bytes that never came."""
        text = self._release(self._decoder.decode(b"", final=True)) + self._held
        self._held = ""
        return text

    def _release(self, new: str) -> str:
        if self.stopped:
            return ""
        text, self._held = self._held + new, ""
        # The stop string that ends first wins, so the result does not depend on how the text was cut up.
        found = [(at + len(stop), at) for stop in self._stop if (at := text.find(stop)) >= 0]
        if found:
            self.stopped = True
            return text[: min(found)[1]]
        longest = max(map(len, self._stop), default=0)
        for at in range(max(0, len(text) - longest + 1), len(text)):
            if any(stop.startswith(text[at:]) for stop in self._stop):
                text, self._held = text[:at], text[at:]
                break
        return text
