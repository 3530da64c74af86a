"""Mixtures of experts: watch the router, and fetch the experts that it picks on demand."""
