"""Gaze policies."""
