"""A suite of prompts over checkpoints: read it, measure, store, sum up and export."""
