"""llama-server and Ollama, from PATH, on loopback. Ollama is given only local files, and pulls nothing."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

from scripts.launching import free_port

CHATML = (
    "{{ if not .System }}<|im_start|>system\nYou are a helpful AI assistant named SmolLM, trained by Hugging Face"
    "<|im_end|>\n{{ end }}{{ range .Messages }}<|im_start|>{{ .Role }}\n{{ .Content }}<|im_end|>\n{{ end }}"
    "<|im_start|>assistant\n"
)
START_SECONDS = 120


@contextmanager
def _serving(command: Sequence[object], port: int, env: Mapping[str, str]) -> Iterator[str]:
    url, deadline = f"http://127.0.0.1:{port}/v1", time.monotonic() + START_SECONDS
    words = list(map(str, command))
    with subprocess.Popen(words, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            while True:
                if server.poll() is not None or time.monotonic() > deadline:
                    sys.exit(f"This did not start: {' '.join(words)}")
                with suppress(httpx.TransportError):
                    if httpx.get(f"{url}/models").is_success:
                        break
                time.sleep(0.2)
            yield url
        finally:
            server.terminate()


@contextmanager
def llama_server(model: Path, *flags: object) -> Iterator[str]:
    port = free_port()
    usual = ("--host", "127.0.0.1", "--port", port, "--threads", 1, "--ctx-size", 1024, "--parallel", 1)
    small_batches = ("--ubatch-size", 16)  # for larger ones, a build with BLAS unpacks every weight each time
    with _serving(
        ["llama-server", "--model", model, *usual, *small_batches, *flags], port, os.environ
    ) as url:
        yield url


@contextmanager
def ollama(model: Path, template: str = CHATML, adapter: Path | None = None) -> Iterator[str]:
    """Serve a file with Ollama's own defaults, its repeat penalty among them."""
    port = free_port()
    with tempfile.TemporaryDirectory() as home:
        own = {
            "HOME": home,
            "OLLAMA_MODELS": home,
            "OLLAMA_HOST": f"127.0.0.1:{port}",
            "OLLAMA_NO_CLOUD": "1",
        }
        lines = [f"FROM {model.resolve(strict=True)}", f'TEMPLATE """{template}"""', "PARAMETER num_thread 1"]
        if adapter:
            lines.append(f"ADAPTER {adapter.resolve(strict=True)}")
        modelfile = Path(home, "Modelfile")
        modelfile.write_text("\n".join(lines))
        with _serving(["ollama", "serve"], port, os.environ | own) as url:
            create = ["ollama", "create", "tuned", "--file", str(modelfile)]
            subprocess.run(create, env=os.environ | own, check=True, capture_output=True)
            yield url
