"""Particle filtering."""
