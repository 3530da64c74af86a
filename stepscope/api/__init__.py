"""The interface for programs: gradio_client endpoints and HTTP routes."""
