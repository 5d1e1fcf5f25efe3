"""Run the benchmarks, each in a process of its own so that its peak memory is its own."""

import pkgutil
import subprocess
import sys
from pathlib import Path

from benchmarks.harness import argument_parser

FOLDER = Path(__file__).parent
NAMES = [
    module.name
    for module in pkgutil.iter_modules([str(FOLDER)])
    if "\ndef measure(" in (FOLDER / f"{module.name}.py").read_text(encoding="utf-8")
]

if __name__ == "__main__":
    parser = argument_parser(__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: all of {', '.join(NAMES)}")
    options = parser.parse_args()
    if unknown := set(options.names) - set(NAMES):
        parser.error(f"unknown benchmarks: {', '.join(unknown)}")
    flags = ["--device", options.device, "--threads", options.threads, "--out", options.out]
    flags += ["--quick"] * options.quick + (["--data", options.data] if options.data else [])
    failed = [
        name
        for name in options.names or NAMES
        if subprocess.run([sys.executable, "-m", f"benchmarks.{name}", *map(str, flags)]).returncode
    ]
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)
