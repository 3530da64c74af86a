"""Files that come from a visitor, and files that go to one."""

import base64
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import gradio as gr

from stepscope.components.sync import PRIVATE, Panel
from stepscope.components.sync.view import WithoutStub
from stepscope.interface.web import plain_errors


class Upload(gr.UploadButton, metaclass=WithoutStub):
    """A file dropped on the nearest element of the class `drop-zone` comes here too."""

    is_template = True

    def preprocess(self, payload: Any) -> list[Path]:
        """Gradio's own leaves an empty file behind for each upload."""
        return [
            Path(file.path)
            for file in (payload or () if self.file_count != "single" else filter(None, [payload]))
        ]


@contextmanager
def deleting(paths: list[Path]) -> Iterator[None]:
    try:
        yield
    finally:
        for path in paths:
            path.unlink(missing_ok=True)


def name_of(path: Path) -> str:
    return re.sub(r"[\0-\x1f]", "", path.name)[-60:]


class _Carrier(gr.DownloadButton, metaclass=WithoutStub):
    """It holds the file itself, so that nothing is written to disk for anyone else to find."""

    is_template = True

    def postprocess(self, value: tuple[str, bytes] | None) -> Any:
        if value:
            return {
                "orig_name": value[0],
                "url": f"data:application/octet-stream;base64,{base64.b64encode(value[1]).decode()}",
            }
        return None


def download_button(panel: Panel[Any], label: str, name: str, make: Callable[[Any], bytes]) -> Any:
    """The file is made from the panel's state when the button is pressed."""

    def fill(request: gr.Request) -> tuple[str, bytes]:
        with plain_errors():
            state = panel.found(request.session_hash)
            with state.lock:
                return name, make(state)

    button = gr.Button(label, size="md", elem_classes="download")
    carrier = _Carrier(elem_classes="carrier")
    carrier.elem_id = f"carrier-{carrier._id}"
    click = f"document.getElementById('{carrier.elem_id}').click()"
    press = f"() => new Promise((done) => setTimeout(() => done({click}), 50))"
    saved = button.click(fill, None, carrier, **PRIVATE).success(None, js=press, **PRIVATE)
    saved.then(lambda: None, None, carrier, **PRIVATE)  # Gradio keeps each value for the session
    return button
