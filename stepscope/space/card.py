"""The files that tell the Hub how to run a Space: its README's front matter, and its requirements."""

import sys
from importlib.metadata import PackageNotFoundError, version
from typing import Any

import yaml
from packaging.requirements import Requirement

from stepscope.catalog import Registry, assets_folder
from stepscope.catalog.sources import Hub, parse_source

# A Space installs gradio[oauth,mcp] and `spaces` beside our requirements. They cap these, so a pin could clash.
UNPINNED = ("pydantic", "psutil", "httpx", "fastapi", "starlette", "uvicorn", "packaging")
SHORT_DESCRIPTION = "See what training changed, checkpoint by checkpoint"  # the Hub allows 60 characters


def requirements() -> str:
    """The project's own list, pinned to the versions that run here."""
    lines = ["# Pinned by `stepscope space`. The two indexes are the makers' own, for CPU wheels."]
    for line in (assets_folder().parent / "requirements.txt").read_text(encoding="utf-8").splitlines():
        line = line.partition(" #")[0].strip()
        if line and not line.startswith("#"):
            lines.append(line if line.startswith("-") else _pinned(Requirement(line)))
    return "\n".join(lines) + "\n"


def _pinned(wanted: Requirement) -> str:
    try:
        installed = version(wanted.name).partition("+")[0]  # the build, such as +cu130, is this machine's
    except PackageNotFoundError:
        return str(wanted)
    is_free = wanted.name in UNPINNED or wanted.marker or wanted.extras or installed not in wanted.specifier
    return str(wanted) if is_free else f"{wanted.name}=={installed}"


def readme(registry: Registry, title: str, static: bool) -> str:
    front: dict[str, Any] = {"title": title, "emoji": "🔬", "colorFrom": "blue", "colorTo": "yellow"}
    if static:
        front |= {"sdk": "static", "app_file": "index.html"}
        about = "A report on a training run, made with Stepscope. It is one page, and needs no server."
    else:
        pins = dict(line.split("==") for line in requirements().splitlines() if "==" in line)
        python = f"{sys.version_info.major}.{sys.version_info.minor}"
        front |= {
            "sdk": "gradio",
            "sdk_version": pins["gradio"],
            "python_version": python,
            "app_file": "app.py",
        }
        about = (
            "One prompt runs through these checkpoints side by side, pinned to their loss curve. "
            "`registry.yaml` lists them; OpenAI clients can use this Space's `/v1`.\n\n"
            "Made with `stepscope space`. The code in `stepscope/`, `engines/` and `assets/` is Apache-2.0; "
            "each model keeps its own licence."
        )
    front |= {"short_description": SHORT_DESCRIPTION, "pinned": False}
    sources = [
        text for run in registry.runs for text in (run.source, *(e.source for e in run.checkpoints)) if text
    ]
    if repos := sorted({source.repo for source in map(parse_source, sources) if isinstance(source, Hub)}):
        front["models"] = repos
    runs = "".join(
        f"- **{run.label}** {' '.join(run.description.split())}".rstrip() + "\n" for run in registry.runs
    )
    head = yaml.safe_dump(front, sort_keys=False, allow_unicode=True, width=1000)
    return f"---\n{head}---\n\n# {title}\n\n{about}\n\n{runs}"
