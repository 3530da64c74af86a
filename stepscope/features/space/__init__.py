"""Runs as a Hugging Face Space: a folder that stands alone, and its upload."""
