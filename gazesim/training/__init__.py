"""Lightning modules and launchers."""
