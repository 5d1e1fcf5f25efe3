"""Run the benchmarks, each in a process of its own so that its peak memory is its own.

Their tables are also written to one file, report.md.
"""

import json
import pkgutil
import subprocess
import sys
from pathlib import Path

from benchmarks.harness import HEADER, Row, argument_parser, cells

FOLDER = Path(__file__).parent
NAMES = [
    module.name
    for module in pkgutil.iter_modules([str(FOLDER)])
    if "\ndef measure(" in (FOLDER / f"{module.name}.py").read_text(encoding="utf-8")
]

# With --quick and no data, these run unless others are named. They download nothing.
SELF_CONTAINED = ["accelerator", "tracking_speed", "svm", "gaze_policies", "rbm_training"]


def report(name: str, folder: Path) -> str:
    """The table of one benchmark's JSON file, as Markdown."""
    results = json.loads((folder / f"{name}.json").read_text(encoding="utf-8"))
    rows = [HEADER, ["---"] * len(HEADER), *cells([Row(**row) for row in results.pop("rows")])]
    setting = ", ".join(f"{key} {value}" for key, value in results.items())
    return "\n".join([f"## {name}\n\n{setting}\n", *(f"| {' | '.join(row)} |" for row in rows), ""])


if __name__ == "__main__":
    parser = argument_parser(__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: all of {', '.join(NAMES)}")
    options = parser.parse_args()
    if unknown := set(options.names) - set(NAMES):
        parser.error(f"unknown benchmarks: {', '.join(unknown)}")
    flags = ["--device", options.device, "--threads", options.threads, "--out", options.out]
    flags += ["--quick"] * options.quick + (["--data", options.data] if options.data else [])
    parts, failed = [], []
    for name in options.names or (SELF_CONTAINED if options.quick and not options.data else NAMES):
        (path := options.out / f"{name}.json").unlink(missing_ok=True)
        code = subprocess.run([sys.executable, "-m", f"benchmarks.{name}", *map(str, flags)]).returncode
        parts.append(report(name, options.out) if path.exists() else f"## {name}\n\nNo result.\n")
        failed += [name] * bool(code or "FAILED" in parts[-1])
    options.out.mkdir(parents=True, exist_ok=True)
    (options.out / "report.md").write_text("\n".join(parts), encoding="utf-8")
    print(f"The report is {options.out / 'report.md'}")
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)
