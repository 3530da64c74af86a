"""Write a Space's folder. Stepscope is not on PyPI, so the folder carries its code."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import engines
import stepscope
from engines.errors import UserError
from stepscope.catalog import Registry, assets_folder, dump_registry, load_registry
from stepscope.space import card
from stepscope.space.carrying import TOP, Carrier
from stepscope.units import show_bytes

APP = '''"""The Space's entry point. Settings come from STEPSCOPE_* variables and registry.yaml."""

import sys
from pathlib import Path

from stepscope.cli import main

if __name__ == "__main__":
    main(["serve", "--registry", str(Path(__file__).with_name("registry.yaml")), *sys.argv[1:]])
'''
_BINARY = ("safetensors", "gguf", "pt", "pth", "bin", "ckpt", "pkl", "model", "png", "gz", "tfevents.*")


def write_app(folder: Path, registry: Registry, title: str, link: bool) -> Carrier:
    carrier = Carrier(folder, link)
    _write(folder / "registry.yaml", dump_registry(carrier.registry(registry)))
    load_registry(folder / "registry.yaml")  # a mistake shows here, and not as a Space that will not start
    for package in (engines, stepscope):
        ignored = shutil.ignore_patterns("__pycache__", "shipped", ".*")
        shutil.copytree(package.__path__[0], folder / package.__name__, ignore=ignored)
    shutil.copytree(assets_folder(), folder / "assets", ignore=shutil.ignore_patterns("demo", ".*"))
    shutil.copyfile(assets_folder().parent / "LICENSE", folder / "LICENSE")
    _write(folder / "app.py", APP)
    _write(folder / "requirements.txt", card.requirements())
    _write(folder / "README.md", card.readme(registry, title, static=False))
    # For an owner who pushes with git, which the Hub lets no binary file through without.
    _write(
        folder / ".gitattributes",
        "".join(f"*.{end} filter=lfs diff=lfs merge=lfs -text\n" for end in _BINARY),
    )
    return carrier


def write_static(folder: Path, registry: Registry, title: str, page: str) -> None:
    _write(folder / "index.html", page)
    _write(folder / "README.md", card.readme(registry, title, static=True))


def _write(path: Path, text: str) -> None:
    path.write_text(text, encoding="utf-8")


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
