"""The page's Gradio theme."""

from typing import Any

import gradio as gr

from stepscope.components.palette import COLOURS, HUES

_WEIGHTS = (400, 700)  # Gradio's files for weight 600 lack most Latin letters
_INK, _CARD, _WELL = "*body_text_color", "*block_background_fill", "*background_fill_secondary"
_LINE, _MUTED = "*border_color_primary", "*body_text_color_subdued"
_ALIKE = {  # light and dark
    "block_border_color": _LINE,
    "block_title_text_color": _INK,
    "block_info_text_color": _MUTED,
    "input_background_fill": _WELL,
    "input_background_fill_focus": _WELL,
    "input_border_color": _LINE,
    "input_border_color_focus": "*primary_500",
    "input_placeholder_color": _MUTED,
    "button_primary_background_fill": _INK,
    "button_primary_background_fill_hover": _MUTED,
    "button_primary_border_color": _INK,
    "button_primary_border_color_hover": _MUTED,
    "button_primary_text_color": _CARD,
    "button_primary_text_color_hover": _CARD,
    "button_secondary_background_fill": _CARD,
    "button_secondary_background_fill_hover": _WELL,
    "button_secondary_border_color": _LINE,
    "button_secondary_border_color_hover": _LINE,
    "button_secondary_text_color": _INK,
    "button_secondary_text_color_hover": _INK,
    "checkbox_background_color": _WELL,
    "checkbox_border_color": _MUTED,
    "slider_color": "*primary_500",
    "button_border_width": "1px",
    "input_border_width": "1px",
}


def theme() -> Any:
    """Make the theme. Its fonts ship with Gradio, so the page needs no other host."""
    hues = {}
    for (name, (light, dark)), usual in zip(
        HUES.items(), (gr.themes.colors.blue, gr.themes.colors.orange), strict=True
    ):
        shades = {shade: colour for shade, colour in vars(usual).items() if shade != "name"}
        hues[f"{name}_hue"] = gr.themes.Color(**shades | {"c600": light, "c400": dark})
    pairs = COLOURS | {name: (value, value) for name, value in _ALIKE.items()}
    return gr.themes.Base(
        font=[gr.themes.LocalFont("IBM Plex Sans", _WEIGHTS), "system-ui", "sans-serif"],
        font_mono=[gr.themes.LocalFont("IBM Plex Mono", _WEIGHTS), "ui-monospace", "monospace"],
        **hues,
    ).set(
        **{name: light for name, (light, _) in pairs.items()},
        **{f"{name}_dark": dark for name, (_, dark) in pairs.items()},
        layout_gap="12px",
        input_radius="9px",
        input_padding="8px 10px",
        button_large_radius="9px",
        button_medium_radius="9px",
        button_large_text_size="14px",
        button_medium_text_size="13px",
        button_large_padding="8px 14px",
        block_title_text_weight="600",
    )
