"""Which models are resident, and whose turn it is."""
