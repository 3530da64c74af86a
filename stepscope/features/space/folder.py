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
from stepscope import suites
from stepscope.catalog import Registry, assets_folder, dump_registry, load_registry
from stepscope.catalog.sources import Hub, parse_source
from stepscope.features.space.copy_files import TOP
from stepscope.units import show_bytes

# A Space installs gradio[oauth,mcp] and `spaces` beside our requirements. They cap these, so a pin could clash.
UNPINNED = ("pydantic", "psutil", "httpx", "fastapi", "starlette", "uvicorn", "packaging")
# CUDA 12 runs on every driver since 2022. llama.cpp's wheel takes CUDA's libraries from torch's, so the two must agree.
CUDA_INDEXES = (
    "https://abetlen.github.io/llama-cpp-python/whl/cu124",
    "https://download.pytorch.org/whl/cu126",
)
PYTHON = "3.12"  # ZeroGPU offers only this and 3.10
SHORT_DESCRIPTION = "See what training changed, checkpoint by checkpoint"  # the Hub allows 60 characters
APP = '''"""The Space's entry point. Settings come from STEPSCOPE_* variables and registry.yaml."""

import sys
from pathlib import Path

from stepscope.cli import main

if __name__ == "__main__":
    main(["serve", "--registry", str(Path(__file__).with_name("registry.yaml")), *sys.argv[1:]])
'''
# Named one by one, because an owner who works in a checkout may keep runs and data in assets/ too.
OWN_ASSETS = (
    "page/**/*.*",
    "repair/*.*",
    "report/*.*",
    "review/*.*",
    f"suites/{suites.DEFAULT_SUITE}",
    "examples.json",
    "measure.txt",
    "topics.json",
)
_BINARY = ("safetensors", "gguf", "pt", "pth", "bin", "ckpt", "pkl", "model", "png", "gz", "tfevents.*")


def _required() -> tuple[list[str], list[Requirement]]:
    """pip's options and the packages in the project's own requirements.txt."""
    text = (assets_folder().parent / "requirements.txt").read_text(encoding="utf-8")
    lines = [line.partition("#")[0].strip() for line in text.splitlines()]
    options = [line for line in lines if line.startswith("-")]
    return options, [Requirement(line) for line in lines if line and line not in options]


def requirements(gpu: bool = False) -> str:
    """The project's own list, pinned to the versions that run here, with builds for the CPU or for a GPU."""
    options, packages = _required()
    if gpu:
        options = [f"--extra-index-url {index}" for index in CUDA_INDEXES]
    wheels = "CUDA" if gpu else "CPU"
    comment = f"# Pinned by `stepscope space`. The two indexes are the makers' own, for {wheels} wheels."
    return "\n".join([comment, *options, *map(_pinned, packages)]) + "\n"


def _pinned(wanted: Requirement) -> str:
    try:
        installed = version(wanted.name).partition("+")[0]  # the build, such as +cu130, is this machine's
    except PackageNotFoundError:
        return str(wanted)
    if wanted.name in UNPINNED or wanted.marker or wanted.extras or installed not in wanted.specifier:
        return str(wanted)
    return f"{wanted.name}=={installed}"


def gradio_version() -> str:
    """The version that the requirements pin. A Space installs its `sdk_version` too, so the two must agree."""
    _, packages = _required()
    (pin,) = next(package.specifier for package in packages if package.name == "gradio")
    return pin.version


def _hub_repos(registry: Registry) -> list[str]:
    named = [run.source for run in registry.runs if run.source]
    named += [entry.source for run in registry.runs for entry in run.checkpoints]
    return sorted({source.repo for source in map(parse_source, named) if isinstance(source, Hub)})


def readme(registry: Registry, title: str, static: bool) -> str:
    """The README, whose front matter holds the Space's settings."""
    front: dict[str, Any] = {"title": title, "emoji": "🔬", "colorFrom": "blue", "colorTo": "yellow"}
    if static:
        front |= {"sdk": "static", "app_file": "index.html"}
        about = "A report on a training run, made with Stepscope. It is one page, and needs no server."
    else:
        front |= {
            "sdk": "gradio",
            "sdk_version": gradio_version(),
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
    repos = _hub_repos(registry)
    if repos:
        front["models"] = repos
    if registry.description:
        about = f"{registry.description}\n\n{about}"
    runs = "".join(
        f"- **{run.label}** {' '.join(run.description.split())}".rstrip() + "\n" for run in registry.runs
    )
    head = yaml.safe_dump(front, sort_keys=False, allow_unicode=True, width=1000)
    return f"---\n{head}---\n\n# {title}\n\n{about}\n\n{runs}"


def write_app(folder: Path, registry: Registry, title: str, gpu: bool = False) -> None:
    """Write the app around a registry whose files are in the folder already."""
    write_whole(folder / "registry.yaml", dump_registry(registry))
    load_registry(folder / "registry.yaml")  # a mistake shows here, and not as a Space that will not start
    for package in (engines, stepscope):
        ignored = shutil.ignore_patterns("__pycache__", "shipped", ".*")
        shutil.copytree(package.__path__[0], folder / package.__name__, ignore=ignored)
    for pattern in OWN_ASSETS:
        for path in assets_folder().glob(pattern):
            write_whole(folder / "assets" / path.relative_to(assets_folder()), path.read_bytes())
    shutil.copyfile(assets_folder().parent / "LICENSE", folder / "LICENSE")
    write_whole(folder / "app.py", APP)
    write_whole(folder / "requirements.txt", requirements(gpu))
    write_whole(folder / "README.md", readme(registry, title, static=False))
    # For an owner who pushes with git, which the Hub lets no binary file through without.
    write_whole(
        folder / ".gitattributes",
        "".join(f"*.{end} filter=lfs diff=lfs merge=lfs -text\n" for end in _BINARY),
    )


def suites_left_out() -> list[str]:
    """Lines that tell the owner of the suites that they put beside the starter, which stay here."""
    return [
        f"assets/suites/{name} is not published. To offer it there, add it to the Space's assets/suites/."
        for name in suites.shipped()
        if name != suites.DEFAULT_SUITE
    ]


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
            draft = Path(scratch, "space")
            draft.mkdir()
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
    rest = [f"{path.name}/" if path.is_dir() else path.name for path in sorted(draft.iterdir())]
    rest += [f"assets/suites/{path.name}" for path in sorted(draft.glob("assets/suites/*"))]
    return [*lines, ", ".join(name for name in rest if name != f"{TOP}/")]
