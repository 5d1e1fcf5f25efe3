"""Files on disk: stored tensors, tables and downloads. It knows nothing of what they hold."""
