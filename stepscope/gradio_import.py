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
    """Gradio writes each component's .pyi file anew as it is imported, which takes half of that time."""

    def find_spec(self, *_: Any) -> ModuleSpec | None:
        """It finds nothing. It is asked for the next module once that writer exists, before any has used it."""
        if hasattr(module := sys.modules.get("gradio.component_meta"), "create_or_modify_pyi"):
            setattr(module, "create_or_modify_pyi", lambda *_: None)  # noqa: B010
        return None


sys.meta_path.insert(0, _no_stubs := _NoStubs())
gc.disable()  # nearly all that it makes lives as long as we do
try:
    importlib.import_module("gradio")
finally:
    sys.meta_path.remove(_no_stubs)
    gc.freeze()
    gc.enable()
