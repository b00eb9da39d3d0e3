"""Saved models: loading, running, calibrating, compressing and exporting them."""
