"""One reader per log format. Each finds the numbers; `assemble` decides what they mean."""
