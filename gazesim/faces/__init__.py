"""Detection, alignment, pose, descriptors, verification and galleries."""
