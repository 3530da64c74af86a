"""Have llama.cpp load a GGUF whose experts are absent, in a time and a RAM that owe nothing to their size.

llama.cpp maps every part of a model with MAP_POPULATE, and has no switch for that. But it takes a file's size
when it opens it, and maps it only later. So the experts' part, which is only a header, claims its full size
while it is opened, and is cut back before it is mapped: there is then nothing to fault in.
"""

import ctypes
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

import llama_cpp as llama

from engines.experts.fetch.fetch_spec import FetchSpec
from engines.experts.fetch.remote_files import reader_for
from engines.experts.fetch.skeleton import write_core
from engines.runtimes.llama import model

_OPENED_NOT_MAPPED = b"loading model tensors"  # the one moment between the two at which llama.cpp calls out


def _scratch_file() -> IO[bytes]:
    """Open a file in RAM where the system allows: it must work on a full disk, and may claim hundreds of GB."""
    if sys.platform == "linux":
        return os.fdopen(os.memfd_create("stepscope"), "r+b")
    return tempfile.NamedTemporaryFile()


def _path_of(file: IO[bytes]) -> str:
    return f"/proc/self/fd/{file.fileno()}" if sys.platform == "linux" else file.name


@contextmanager
def parts(fetch: FetchSpec, on_progress: Callable[[float], None]) -> Iterator[tuple[Path, model.Adjust]]:
    """Give the first of the two files to load, and what must be called just before each attempt."""
    skeleton = fetch.skeleton
    with ExitStack() as stack:
        core = fetch.core
        if core is None:
            file, readers = stack.enter_context(_scratch_file()), list(map(reader_for, fetch.origins))
            write_core(skeleton, readers, file, lambda done: on_progress(done / skeleton.size))
            core = Path(_path_of(file))
        experts = stack.enter_context(_scratch_file())
        experts.write(skeleton.experts_header)
        experts.flush()
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="stepscope-")))
        first = folder / "model-00001-of-00002.gguf"  # llama.cpp finds the second by its name
        first.symlink_to(core)
        first.with_name("model-00002-of-00002.gguf").symlink_to(_path_of(experts))

        @llama.llama_log_callback
        def overhear(level: int, text: bytes, data: Any) -> None:
            if _OPENED_NOT_MAPPED in text:
                experts.truncate(len(skeleton.experts_header))
            model._remember_errors(level, text, data)

        def before_loading(params: Any) -> None:
            params.load_mode = llama.LLAMA_LOAD_MODE_MMAP
            experts.truncate(skeleton.experts_size)
            llama.llama_log_set(overhear, ctypes.c_void_p(0))

        try:
            yield first, before_loading
        finally:
            llama.llama_log_set(model._remember_errors, ctypes.c_void_p(0))
