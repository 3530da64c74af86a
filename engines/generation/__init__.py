"""Generation, written once above the runtimes: text in, events out."""
