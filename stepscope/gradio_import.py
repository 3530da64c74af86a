"""Import Gradio, which is most of the wait for the page. This must come before anything else imports it."""

import gc
import importlib
import os
import sys
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec
from typing import Any

# Gradio reads these as it is imported. Its server-side rendering puts Node in front, which does not forward
# our routes, and it would run pandas over its record of calls after each one, for a page that we do not serve.
os.environ["GRADIO_SSR_MODE"] = "false"
os.environ["GRADIO_ANALYTICS_CACHE_FREQUENCY"] = str(10**15)
os.environ.setdefault("GRADIO_ANALYTICS_ENABLED", "False")


class _NoStubs(MetaPathFinder):
    """Stop Gradio from writing each component's .pyi file anew, which takes about 1.5 s of a 3.5 s import."""

    def find_spec(self, *_: Any) -> ModuleSpec | None:
        """Find nothing. It is asked for the next module once that writer exists, before any has used it."""
        module: Any = sys.modules.get("gradio.component_meta")
        if hasattr(module, "create_or_modify_pyi"):
            module.create_or_modify_pyi = _write_nothing
        return None


def _write_nothing(*_: Any) -> None:
    pass


_no_stubs = _NoStubs()
sys.meta_path.insert(0, _no_stubs)
gc.disable()  # nearly all that it makes lives as long as we do
try:
    importlib.import_module("gradio")
finally:
    sys.meta_path.remove(_no_stubs)
    gc.freeze()
    gc.enable()
