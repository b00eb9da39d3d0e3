"""The review page of one examination: its Python, its scripts and its style."""
