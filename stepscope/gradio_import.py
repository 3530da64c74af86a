"""Import Gradio, which is most of the wait for the page. This must come before anything else imports it."""

import gc
import importlib
import os
import sys
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

# Gradio reads these as it is imported. Its server-side rendering puts Node in front, which does not forward
# our routes, and it would run pandas over its record of calls after each one, for a page that we do not serve.
os.environ["GRADIO_SSR_MODE"] = "false"
os.environ["GRADIO_ANALYTICS_CACHE_FREQUENCY"] = str(10**15)
os.environ.setdefault("GRADIO_ANALYTICS_ENABLED", "False")


class _WithoutStubs(SourceFileLoader):
    """At every import Gradio parses each component's source, to rewrite the .pyi files that editors read."""

    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        vars(module)["create_or_modify_pyi"] = lambda *_: None


class _Finder:
    def find_spec(self, name: str, path: Any, target: ModuleType | None = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == "gradio.component_meta" else None
        if spec and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _WithoutStubs(name, spec.loader.path)
        return spec


def _import() -> None:
    sys.meta_path.insert(0, finder := _Finder())
    gc.disable()  # nearly all that it makes lives as long as we do
    try:
        importlib.import_module("gradio")
    finally:
        sys.meta_path.remove(finder)
        gc.freeze()
        gc.enable()


_import()
