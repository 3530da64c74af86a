"""Write a Space's folder, with its README and requirements. Stepscope is not on PyPI, so it carries its code."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import yaml
from packaging.requirements import Requirement

import engines
import stepscope
from engines.errors import UserError
from engines.io.files import write_whole
from stepscope.catalog import Registry, assets_folder, dump_registry, load_registry
from stepscope.catalog.sources import Hub, parse_source
from stepscope.features.space.copy_files import TOP, FileCopier
from stepscope.units import show_bytes

# A Space installs gradio[oauth,mcp] and `spaces` beside our requirements. They cap these, so a pin could clash.
UNPINNED = ("pydantic", "psutil", "httpx", "fastapi", "starlette", "uvicorn", "packaging")
PYTHON = "3.12"  # ZeroGPU offers only this and 3.10
SHORT_DESCRIPTION = "See what training changed, checkpoint by checkpoint"  # the Hub allows 60 characters
APP = '''"""The Space's entry point. Settings come from STEPSCOPE_* variables and registry.yaml."""

import sys
from pathlib import Path

from stepscope.cli import main

if __name__ == "__main__":
    main(["serve", "--registry", str(Path(__file__).with_name("registry.yaml")), *sys.argv[1:]])
'''
_BINARY = ("safetensors", "gguf", "pt", "pth", "bin", "ckpt", "pkl", "model", "png", "gz", "tfevents.*")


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
        front |= {
            "sdk": "gradio",
            "sdk_version": version("gradio"),
            "python_version": PYTHON,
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
    about = f"{registry.description}\n\n{about}" if registry.description else about
    return f"---\n{head}---\n\n# {title}\n\n{about}\n\n{runs}"


def write_app(
    folder: Path, registry: Registry, title: str, findings: dict[str, str], link: bool
) -> FileCopier:
    copier = FileCopier(folder, link, findings)
    write_whole(folder / "registry.yaml", dump_registry(copier.registry(registry)))
    load_registry(folder / "registry.yaml")  # a mistake shows here, and not as a Space that will not start
    for package in (engines, stepscope):
        ignored = shutil.ignore_patterns("__pycache__", "shipped", ".*")
        shutil.copytree(package.__path__[0], folder / package.__name__, ignore=ignored)
    shutil.copytree(
        assets_folder(), folder / "assets", ignore=shutil.ignore_patterns("demo", "demo-lora", ".*")
    )
    shutil.copyfile(assets_folder().parent / "LICENSE", folder / "LICENSE")
    write_whole(folder / "app.py", APP)
    write_whole(folder / "requirements.txt", requirements())
    write_whole(folder / "README.md", readme(registry, title, static=False))
    # For an owner who pushes with git, which the Hub lets no binary file through without.
    write_whole(
        folder / ".gitattributes",
        "".join(f"*.{end} filter=lfs diff=lfs merge=lfs -text\n" for end in _BINARY),
    )
    return copier


def write_static(folder: Path, registry: Registry, title: str, page: str) -> None:
    write_whole(folder / "index.html", page)
    write_whole(folder / "README.md", readme(registry, title, static=True))


@contextmanager
def drafting(out: Path | None) -> Iterator[Path]:
    """A folder to write in, on the same disk as `out`, and gone afterwards."""
    try:
        if out:
            out.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".stepscope-space-", dir=out and out.parent) as scratch:
            (draft := Path(scratch, "space")).mkdir()
            yield draft
    except OSError as error:
        raise UserError(
            f"The Space could not be written: {error.strerror or error} ({error.filename or out}). "
            "Check the disk, or choose another place with --out."
        ) from None


def contents(draft: Path) -> list[str]:
    """A line for each folder of the owner's files, and one for the rest."""
    lines = []
    for folder in sorted({path.parent for path in (draft / TOP).rglob("*") if path.is_file()}):
        files = sorted(path for path in folder.iterdir() if path.is_file())
        size = show_bytes(sum(path.stat().st_size for path in files))
        lines.append(f"{folder.relative_to(draft)}/ ({size}): {', '.join(path.name for path in files)}")
    suites = [f"assets/suites/{path.name}" for path in sorted(draft.glob("assets/suites/*"))]
    rest = [path.name + "/" * path.is_dir() for path in sorted(draft.iterdir()) if path.name != TOP]
    return [*lines, ", ".join([*rest, *suites])]
