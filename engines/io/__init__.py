"""Files, pickles and byte ranges. Nothing here knows what a model is."""
