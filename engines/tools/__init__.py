"""Tool calls, as JSON and as a model writes them. Nothing here runs a tool, or needs a model."""
