"""Stepscope's pieces in a Blocks app of your own: python examples/blocks_app.py [SOURCE...]"""

import sys

import gradio as gr

from stepscope import ui

service = ui.start(*sys.argv[1:])  # with no source, the demo run
first = service.entries[0].id

with gr.Blocks(title="My run") as demo:
    with gr.Tab("Ask"):
        model = gr.Dropdown(ui.checkpoint_choices(service), value=first, label="Checkpoint")
        prompt = gr.Textbox(label="Prompt", submit_btn=True)
        chat, pane = gr.State([]), ui.ChatPane(service, lens=True)
        curve = ui.TrainingCurve(service, [first])
    with gr.Tab("Diff"):
        ui.Diff(service)

    def clicked(event: gr.SelectData) -> str:
        return event.value

    prompt.submit(pane.reply, [model, prompt, chat], [pane, chat])
    model.change(lambda chosen: [chosen], model, curve)
    curve.select(clicked, None, model)

demo.launch(theme=gr.themes.Soft(font=["system-ui"], font_mono=["monospace"], primary_hue="violet"))
