"""Models on torch."""
