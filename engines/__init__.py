"""Run one model. Nothing here knows of Gradio, HTTP routes, the registry or other models."""
