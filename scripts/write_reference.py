"""Write docs/reference.md and docs/settings.md from the source.

python -m scripts.write_reference
"""

import inspect
from dataclasses import fields
from functools import partial
from importlib import import_module
from itertools import chain
from pathlib import Path
from typing import Any

from gazesim.settings import Part

DOCS = Path(__file__).parent.parent / "docs"
PACKAGES = (
    "tracking appearance filtering gaze svm similarity faces data evaluation training experiments plotting"
)
NOTICE = "`python -m scripts.write_reference` writes this page from the source."


def exported() -> dict[str, dict[str, Any]]:
    """Each package's public objects, by name."""
    modules = [import_module(name) for name in ["gazesim", *(f"gazesim.{own}" for own in PACKAGES.split())]]
    return {
        module.__name__: {name: getattr(module, name) for name in sorted(module.__all__)}
        for module in modules
    }


def summary(thing: Any) -> str:
    """The first paragraph of a docstring, as one table cell."""
    return " ".join((inspect.getdoc(thing) or "").split("\n\n")[0].split()).replace("|", "\\|")


def reference() -> str:
    lines = ["# Public names", "", f"`help(name)` gives the arguments of each. {NOTICE}"]
    for package, things in exported().items():
        lines += ["", f"## {package}", "", "| Name | What it is |", "|---|---|"]
        lines += [f"| `{name}` | {summary(thing)} |" for name, thing in things.items()]
    return "\n".join(lines) + "\n"


def settings() -> str:
    from gazesim.faces import FaceDetector, FaceRule
    from gazesim.tracking import DeepEngine, Engine, MotionFinder

    keys = {Engine: "tracker", FaceDetector: "faces.detector", FaceRule: "faces.rule", MotionFinder: "motion"}
    keys[DeepEngine] = "tracker"
    for path, part in chain(*(kind().named_modules(prefix="tracker") for kind in (Engine, DeepEngine))):
        keys.setdefault(type(part), path)
    others = {"gazesim.gaze": "tracker.policy", "gazesim.appearance": "tracker.appearance"}
    things = {thing: others.get(package) for package, own in exported().items() for thing in own.values()}
    parts = [one for one in things if isinstance(one, type) and issubclass(one, Part) and fields(one)]
    keys = {kind: keys.get(kind) or things[kind] for kind in parts}

    lines = ["# Settings", "", "[Configuration](configuration.md) explains how to change these."]
    lines += [f"A part's defaults are those of the preset `default`. {NOTICE}"]
    for kind in sorted(parts, key=lambda kind: (keys[kind] or "", kind.__name__)):
        lines += ["", f"## `{keys[kind]}`: {kind.__name__}", "", summary(kind), ""]
        lines += ["| Setting | Default | Meaning |", "|---|---|---|"]
        for own in fields(kind):
            if kind is DeepEngine and own in fields(Engine):
                continue
            make = own.default_factory
            default = f"`{type(make()).__name__}`" if callable(make) else own.default
            default = f"{default} with {make.keywords}" if isinstance(make, partial) else default
            shown = {None: "null"}.get(default, default)
            lines.append(f"| `{own.name}` | {shown} | {own.metadata['doc']} |")
    return "\n".join(lines) + "\n"


PAGES = {"reference.md": reference, "settings.md": settings}

if __name__ == "__main__":
    for name, page in PAGES.items():
        (DOCS / name).write_text(page(), encoding="utf-8")
