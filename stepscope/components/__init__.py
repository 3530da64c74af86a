"""What the tabs and the report are made of. Importing this package does not import Gradio."""
