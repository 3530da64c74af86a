"""The Python interface, `stepscope.open`. The commands are built on it."""
