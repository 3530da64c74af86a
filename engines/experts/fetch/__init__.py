"""Where each expert lies in a GGUF, here or on a server."""
