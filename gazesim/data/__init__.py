"""Videos, annotations, data sets and stored files."""
