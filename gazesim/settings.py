"""Settings. A `Part` is a torch module whose typed, documented fields are its constructor's arguments.

A preset is then just an instance. `describe` turns any part into nested plain values, for `config.yaml` and
for saved states, and `revise` makes a copy with some of them changed, for overrides.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import Field, dataclass, field, fields
from difflib import get_close_matches
from functools import cache
from importlib import import_module
from numbers import Integral, Real
from types import UnionType
from typing import (
    Any,
    Literal,
    Self,
    Union,
    dataclass_transform,
    get_args,
    get_origin,
    get_type_hints,
)

from torch import nn

from gazesim.devices import in_float32
from gazesim.errors import InputError

# New values by name. A value may itself be changes, to the part of that name.
Changes = Mapping[str, Any]
CLASS = "_target_"  # Hydra's key for what to call


def setting(default: Any, doc: str, low: float = 0, high: float = math.inf, *, strict: bool = False) -> Any:
    """A field of a `Part`. A number must lie from `low` to `high`, or with `strict`, between them."""
    return field(default=default, metadata={"doc": doc, "range": (low, high, strict)})


def subpart(make: Any, doc: str) -> Any:
    """A field that holds another part, by default `make()`. It also takes a mapping of changes to that."""
    return field(default_factory=make, metadata={"doc": doc, "part": True})


def weights(default: str | None, doc: str) -> Any:
    """A field that says where fitted weights come from. Saved states hold the weights themselves instead."""
    return field(default=default, metadata={"doc": doc, "weights": True})


@dataclass_transform(eq_default=False)
@dataclass(eq=False, repr=False)
class Part(nn.Module):
    """A module made from its fields, which are checked and then frozen. `setup` derives the rest."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "__init__" not in vars(cls):
            dataclass(cls, eq=False, repr=False)

    def __new__(cls, *_: Any, **arguments: Any) -> Self:
        if "__dataclass_fields__" in vars(cls):
            check_names(cls, arguments)
        part = super().__new__(cls)
        nn.Module.__init__(part)
        return part

    def __setattr__(self, name: str, value: Any) -> None:
        if (own := self.__dataclass_fields__.get(name)) is None:
            return super().__setattr__(name, value)
        if name in vars(self) or name in dict(self.named_children()):
            raise AttributeError(f"Settings are frozen: use gazesim.revise(part, {{{name!r}: ...}}).")
        if isinstance(value, Mapping) and "part" in own.metadata and callable(own.default_factory):
            value = revise(own.default_factory(), value)
        value = _checked(type(self), own, value)
        # A network that was given as a source of weights is not itself part of the module.
        (object if "weights" in own.metadata else nn.Module).__setattr__(self, name, value)

    @in_float32
    def __post_init__(self) -> None:
        self.setup()

    def setup(self) -> None:
        """Check what involves several settings, and build what follows from them."""


def arguments_of(part: Part) -> dict[str, Any]:
    """The arguments that would make `part` again."""
    return {own.name: getattr(part, own.name) for own in fields(part)}


def check_names(kind: type, names: Mapping[str, Any]) -> None:
    """Refuse any of `names` that is no setting of the part `kind`."""
    known = [own.name for own in fields(kind)]
    for name in names:
        if name not in known:
            close = get_close_matches(name, known, 1)
            hint = f"Did you mean {close[0]}?" if close else f"It has: {', '.join(known) or 'none'}."
            raise InputError(f"{kind.__name__} has no setting {name!r}. {hint}")


def describe(part: Any, sources: bool = True) -> dict[str, Any]:
    """The class and every setting of `part`, as nested plain values. `sources` includes those of weights.

    A module that is no `Part` has only its class and its plain attributes.
    """
    description: dict[str, Any] = {CLASS: class_name(part)}
    if not isinstance(part, Part):
        plain = ((name, value) for name, value in vars(part).items() if isinstance(value, int | float | str))
        return description | {name: value for name, value in plain if name[0] != "_" and name != "training"}
    for own in fields(part):
        value = getattr(part, own.name)
        if "weights" in own.metadata:
            if sources and not isinstance(value, nn.Module):
                description[own.name] = value and str(value)
        elif isinstance(value, nn.Module):
            description[own.name] = describe(value, sources)
        elif not callable(value):
            description[own.name] = list(value) if isinstance(value, tuple) else value
    return description


def revise(part: Any, changes: Changes) -> Any:
    """A new part like `part`, but for `changes`. Another class under `_target_` starts from its defaults."""
    changes = dict(changes)
    name = changes.pop(CLASS, class_name(part))
    if name != class_name(part):
        kind, values = _own_class(name), {}
    elif isinstance(part, Part) and "__dataclass_fields__" in vars(type(part)):
        kind, values = type(part), arguments_of(part)
    elif changes.items() <= describe(part).items():
        return part
    else:
        raise InputError(f"{name} is no gazesim.Part, so its settings cannot be changed after it is built.")
    check_names(kind, changes)
    for key, value in changes.items():
        nested = isinstance(value, Mapping) and (CLASS in value or isinstance(values.get(key), nn.Module))
        values[key] = revise(values.get(key), value) if nested else value
    return kind(**values)


def dotted(description: Changes, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The values of a nested `description`, each under its dotted name."""
    for name, value in description.items():
        if isinstance(value, Mapping):
            yield from dotted(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def class_name(part: Any) -> str:
    """The import path of the class of `part`."""
    return f"{type(part).__module__}.{type(part).__qualname__}"


def _own_class(name: str) -> type[Part]:
    # A stored file names classes, so nothing but gazesim's own parts may be built from a name.
    module, _, own = name.rpartition(".")
    public = name.startswith("gazesim.") and "._" not in name
    kind = getattr(import_module(module), own, None) if public else None
    if not (isinstance(kind, type) and issubclass(kind, Part)):
        raise InputError(f"{name} is not one of gazesim's parts: build it yourself and pass it in.")
    return kind


_hints = cache(get_type_hints)


def _checked(kind: type, own: Field, value: Any) -> Any:
    hint, label = _hints(kind)[own.name], f"{kind.__name__}'s {own.name}"
    options = get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)
    if get_origin(hint) is Literal:
        if value not in get_args(hint):
            raise InputError(f"{label} must be one of {', '.join(get_args(hint))}, not {value!r}.")
    elif (int in options or float in options) and not (value is None and type(None) in options):
        low, high, strict = own.metadata["range"]
        number = isinstance(value, Real if float in options else Integral) and not isinstance(value, bool)
        if not (number and math.isfinite(value) and (low < value < high if strict else low <= value <= high)):
            ends = ("above", "below") if strict else ("at least", "at most")
            limits = [f"{end} {at:g}" for end, at in zip(ends, (low, high), strict=True) if math.isfinite(at)]
            wanted = "a number" if float in options else "a whole number"
            raise InputError(f"{label} must be {wanted}, {' and '.join(limits)}, not {value!r}.")
        return float(value) if float in options else int(value)
    elif not isinstance(value, tuple(get_origin(option) or option for option in options)):
        names = " or ".join(getattr(option, "__name__", str(option)) for option in options)
        raise InputError(f"{label} must be of type {names}, not {value!r}.")
    return value
