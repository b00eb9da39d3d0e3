"""`compress`, and the fast model that it writes: weight averaging, a cascade and lower precision."""
