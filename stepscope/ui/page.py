"""The page as a Gradio component, and the look that Gradio gives to what surrounds it."""

from typing import Any

import gradio as gr

from stepscope.catalog import assets_folder

_WEIGHTS = (400, 700)  # Gradio's files for weight 600 lack most Latin letters

# The page patches its own DOM from the event stream. Re-rendering a component at each token would cost the
# server about a millisecond, and would take the visitor's selection and scroll position with it.
_START = """
const root = new URL(window.gradio_config.root.replace(/\\/?$/, "/"));
import(new URL("page/static/main.js", root)).then((page) => page.start(element, root));
"""


def render() -> None:
    markup = (assets_folder() / "page" / "page.html").read_text(encoding="utf-8")
    gr.HTML(html_template=markup, js_on_load=_START, apply_default_css=False, elem_id="stepscope")


def launch_options() -> dict[str, Any]:
    folder = assets_folder() / "page"
    theme = gr.themes.Base(  # these fonts ship with Gradio, so the page needs no other host
        font=[gr.themes.LocalFont("IBM Plex Sans", _WEIGHTS), "system-ui", "sans-serif"],
        font_mono=[gr.themes.LocalFont("IBM Plex Mono", _WEIGHTS), "ui-monospace", "monospace"],
    ).set(body_background_fill="#f6f5f1", body_background_fill_dark="#111318")
    styles = "".join(path.read_text(encoding="utf-8") for path in sorted(folder.rglob("*.css")))
    return {
        "theme": theme,
        "head": f"<style>{styles}</style>",
        "favicon_path": folder / "icon.svg",
        "footer_links": ["api", "gradio"],
        "run_history": False,
    }
