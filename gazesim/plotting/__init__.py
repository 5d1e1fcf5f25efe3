"""Overlays, surfaces and curves."""
