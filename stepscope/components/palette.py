"""The colours of our Gradio theme, light and dark. The styles read them as any theme's; a report has its own copy."""

COLOURS = {
    "body_background_fill": ("#f6f5f1", "#111318"),
    "block_background_fill": ("#ffffff", "#1a1d25"),
    "background_fill_primary": ("#ffffff", "#1a1d25"),
    "background_fill_secondary": ("#f6f5f1", "#13151b"),
    "body_text_color": ("#1c2030", "#e9eaf0"),
    "body_text_color_subdued": ("#5a6072", "#a0a6b8"),
    "border_color_primary": ("#dedcd4", "#2f3442"),
}
# Pane A has the primary hue and pane B the secondary one: shade 600 in the light, and 400 in the dark.
HUES = {"primary": ("#2560d8", "#78aaff"), "secondary": ("#bc4b0b", "#ffa163")}


def css() -> str:
    def rule(selector: str, shade: int) -> str:
        colours = "".join(f"--{name.replace('_', '-')}:{pair[shade]};" for name, pair in COLOURS.items())
        hues = "".join(f"--{name}-600:{light};--{name}-400:{dark};" for name, (light, dark) in HUES.items())
        return f"{selector}{{{colours}{hues}}}"

    return rule("body", 0) + rule("body.dark", 1)
