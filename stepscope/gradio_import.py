"""Import Gradio, which is most of the wait for the page. This must come before anything else imports it."""

import gc
import importlib
import os

# Gradio reads these as it is imported. Its server-side rendering puts Node in front, which does not forward
# our routes, and it would run pandas over its record of calls after each one, for a page that we do not serve.
os.environ["GRADIO_SSR_MODE"] = "false"
os.environ["GRADIO_ANALYTICS_CACHE_FREQUENCY"] = str(10**15)
os.environ.setdefault("GRADIO_ANALYTICS_ENABLED", "False")

gc.disable()  # nearly all that it makes lives as long as we do
try:
    importlib.import_module("gradio")
finally:
    gc.freeze()
    gc.enable()
