"""`python -m gazesim`, which is also how `torchrun -m gazesim` starts its workers."""

from gazesim.cli.main import main

if __name__ == "__main__":
    raise SystemExit(main())
