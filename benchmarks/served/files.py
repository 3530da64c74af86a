"""The GGUFs that an owner would serve, made with llama.cpp's own tools. Each is made when it is first wanted."""

import json
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from scripts import llama_tools

END, RENAMED_END = b"<|im_end|>", b"<|im_fin|>"


def _run(*command: object) -> None:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{command[0]} failed:\n{done.stderr[-2000:]}")


class Files:
    def __init__(self, checkpoint: Path, folder: Path) -> None:
        self._checkpoint, self._folder = checkpoint, folder
        self._repo = json.loads((checkpoint / "adapter_config.json").read_bytes())["base_model_name_or_path"]

    def _made(self, name: str, make: Callable[[Path], None]) -> Path:
        path = self._folder / name
        if not path.is_file():
            partial = path.with_name(f"partial-{name}")
            make(partial)
            partial.rename(path)
        return path

    def base(self) -> Path:
        return llama_tools.converted(self._repo, "f16")

    def adapter(self, checkpoint: Path | None = None) -> Path:
        folder = checkpoint or self._checkpoint
        converter = (
            sys.executable,
            llama_tools.source() / "convert_lora_to_gguf.py",
            folder,
            "--outtype",
            "f16",
        )
        return self._made(
            f"{folder.name}.gguf",
            lambda path: _run(*converter, "--base", llama_tools.hub_folder(self._repo), "--outfile", path),
        )

    def merged(self) -> Path:
        return self._made(
            "tuned.gguf",
            lambda path: _run("llama-export-lora", "-m", self.base(), "--lora", self.adapter(), "-o", path),
        )

    def quantised(self, kind: str, *, is_base: bool = False) -> Path:
        source = self.base() if is_base else self.merged()
        name = f"{'base' if is_base else 'tuned'}-{kind}.gguf"
        return self._made(name, lambda path: _run("llama-quantize", source, path, kind))

    def without_stop_token(self) -> Path:
        """Make a copy whose end of turn is not its end of text. llama.cpp knows ChatML's by name, so it is renamed."""
        import gguf

        def make(path: Path) -> None:
            shutil.copyfile(self.merged(), path)
            reader = gguf.GGUFReader(path, "r+")
            for name in ("eos", "padding"):
                reader.fields[f"tokenizer.ggml.{name}_token_id"].parts[-1][0] = 0
            reader.data.flush()
            with path.open("r+b") as file:
                header = file.read(int(reader.data_offset))
                file.seek(0)
                file.write(header.replace(END, RENAMED_END))

        return self._made("tuned-no-stop.gguf", make)
