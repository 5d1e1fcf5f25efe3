"""Hydra configuration, installed as `gazesim.conf`."""
