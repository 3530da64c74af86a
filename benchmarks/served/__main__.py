"""python -m benchmarks.served CHECKPOINT [--earlier CHECKPOINT] [--only WORD ...] [--folder FOLDER]

CHECKPOINT is a LoRA adapter on SmolLM2-Instruct, and --earlier another of its run. llama.cpp's programs and ollama
must be on PATH; conda-forge has both. Each server is reviewed twice: as it is, and without being asked for logprobs.
It exits 1 if a verdict is wrong. "Could not tell" is shown, and is not wrong.
"""

import argparse
import shutil
import sys
import tempfile
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from unittest import mock

import stepscope
from benchmarks.served.files import END, RENAMED_END, Files
from benchmarks.served.servers import CHATML, llama_server, ollama
from stepscope.features.findings import Review
from stepscope.features.findings.served import probes

FAITHFUL, UNDECIDED = "faithful", "could not tell"
# The right verdicts, and how to start the server
Case = tuple[tuple[str, ...], Callable[[], AbstractContextManager[str]]]


def cases(files: Files, earlier: Path | None) -> dict[str, Case]:
    other_end = CHATML.replace(END.decode(), RENAMED_END.decode())
    found: dict[str, Case] = {
        "llama-server, adapter": ((FAITHFUL,), lambda: llama_server(files.base(), "--lora", files.adapter())),
        "llama-server, base": (("base",), lambda: llama_server(files.base())),
        "llama-server, half strength": (
            ("weights", "checkpoint", "unknown"),  # text alone cannot measure a share
            lambda: llama_server(files.base(), "--lora-scaled", f"{files.adapter()}:0.5"),
        ),
        "llama-server, template": (
            ("template",),
            lambda: llama_server(files.merged(), "--no-jinja", "--chat-template", "zephyr"),
        ),
        "llama-server, stop token": (("stop",), lambda: llama_server(files.without_stop_token())),
        "llama-server, Q8_0": ((FAITHFUL, "rounding"), lambda: llama_server(files.quantised("Q8_0"))),
        "llama-server, Q4_K_M": (("rounding",), lambda: llama_server(files.quantised("Q4_K_M"))),
        "llama-server, base in Q4_K_M": (
            ("base",),
            lambda: llama_server(files.quantised("Q4_K_M", is_base=True)),
        ),
        "ollama, adapter": ((FAITHFUL,), lambda: ollama(files.base(), adapter=files.adapter())),
        "ollama, base": (("base",), lambda: ollama(files.base())),
        "ollama, template": (("template",), lambda: ollama(files.merged(), CHATML.partition("{{ end }}")[2])),
        "ollama, stop token": (("stop",), lambda: ollama(files.without_stop_token(), other_end)),
        "ollama, Q4_K_M": (("rounding",), lambda: ollama(files.quantised("Q4_K_M"))),
    }
    if earlier:
        found["llama-server, earlier checkpoint"] = (
            ("checkpoint",),
            lambda: llama_server(files.base(), "--lora", files.adapter(earlier)),
        )
    return found


def verdict_of(review: Review) -> tuple[str, str]:
    """Give the verdict on the server, and the review's words for it."""
    for finding in review.findings:
        if finding.kind == "export":
            return finding.cause, " ".join([finding.summary, *finding.details])
    if "export" in review.examined:
        return FAITHFUL, review.faithful[0]
    return UNDECIDED, review.not_examined["export"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("--earlier", type=Path)
    parser.add_argument(
        "--only", nargs="+", default=[""], help="Run the cases whose names have one of these."
    )
    parser.add_argument("--folder", type=Path, help="Keep this checkpoint's GGUFs here for another time.")
    arguments = parser.parse_args()
    wrong = []
    with tempfile.TemporaryDirectory() as scratch, stepscope.open(arguments.checkpoint, threads=1) as run:
        folder = arguments.folder or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        for name, (right, start) in cases(Files(arguments.checkpoint, folder), arguments.earlier).items():
            if not any(word in name for word in arguments.only):
                continue
            program = name.partition(",")[0]
            if not shutil.which(program):
                sys.exit(f"{program} is not on PATH.")
            with start() as url:
                for how, alternatives in (("logprobs", probes.THEIR_ALTERNATIVES), ("text only", 0)):
                    with mock.patch.object(probes, "THEIR_ALTERNATIVES", alternatives):
                        verdict, words = verdict_of(run.review(served=url))
                    print(f"{name} ({how}): {verdict}\n    {words}", flush=True)
                    if verdict not in (*right, UNDECIDED):
                        wrong.append(f"{name} ({how})")
    if wrong:
        sys.exit(f"Wrong: {'; '.join(wrong)}")


if __name__ == "__main__":
    main()
