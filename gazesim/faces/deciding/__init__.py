"""From descriptors to verdicts and names."""
