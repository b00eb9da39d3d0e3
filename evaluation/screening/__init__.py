"""Whole examinations: scoring their frames, finding lesions, and rendering them for a reader."""
