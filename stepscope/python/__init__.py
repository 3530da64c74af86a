"""The Python interface, `stepscope.open`. It calls the same code of the features as their commands do."""
