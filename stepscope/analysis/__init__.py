"""Pure functions over numbers: no files, no models."""
