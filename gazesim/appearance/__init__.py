"""Appearance models."""
