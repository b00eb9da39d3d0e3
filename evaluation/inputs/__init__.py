"""Frames on their way into a model, from image files or from a video. Nothing here needs torch."""
