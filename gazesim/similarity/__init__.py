"""Set-to-set similarities."""
