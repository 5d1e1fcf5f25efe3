"""From pixels to aligned, usable faces with their pose."""
