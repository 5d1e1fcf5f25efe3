"""The command line: arguments, Hydra composition, progress and exit codes."""
