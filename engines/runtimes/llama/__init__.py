"""Models on llama.cpp."""
