"""Batched, differentiable linear SVMs."""
