"""Running state as immutable records: tuples, mostly named and nested, of tensors with a batch axis."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

import torch
from torch import Tensor

Record = TypeVar("Record")


def map_tensors(function: Callable[..., Tensor], record: Record, *others: Record) -> Record:
    """The record whose every tensor is `function` of the matching tensors of the given records."""
    if record is None:
        return record
    if isinstance(record, Tensor):
        return function(record, *others)  # type: ignore[return-value]
    fields: Any = (record, *others)
    values = [map_tensors(function, *field) for field in zip(*fields, strict=True)]
    return tuple.__new__(type(fields[0]), values)


def leaves(record: Any) -> list[Tensor]:
    """Every tensor of the record, in order."""
    if not isinstance(record, tuple):
        return [] if record is None else [record]
    found: list[Tensor] = []
    for field in record:
        found += [field] if type(field) is Tensor else leaves(field)
    return found


def with_leaves(like: Record, tensors: Iterable[Tensor]) -> Record:
    """The inverse of `leaves`, for a record with the fields of `like`."""
    rest = iter(tensors)

    def filled(own: Any) -> Any:
        fields = [
            filled(one) if isinstance(one, tuple) else one if one is None else next(rest) for one in own
        ]
        return tuple.__new__(type(own), fields)

    return filled((like,))[0]


def to_device(record: Record, device: torch.device) -> Record:
    """The record with its tensors on `device`."""
    return map_tensors(lambda tensor: tensor.to(device), record)


def row_bytes(record: Any) -> int:
    """The memory of one batch row of the record."""
    return sum(tensor[0].nbytes for tensor in leaves(record))


def choose(mask: Tensor, chosen: Record, otherwise: Record) -> Record:
    """Rows of `chosen` where `mask` [B] is true, and rows of `otherwise` elsewhere."""

    def where(first: Tensor, second: Tensor) -> Tensor:
        if first is second:
            return first
        return torch.where(mask.view(-1, *[1] * (first.ndim - 1)), first, second)

    return map_tensors(where, chosen, otherwise)


def take_rows(record: Record, rows: Tensor | slice) -> Record:
    """The record of the given batch rows."""
    if isinstance(rows, Tensor) and rows.dtype == torch.bool:
        rows = rows.nonzero()[:, 0]  # Once: a mask would make the host wait for a GPU at every tensor.
    return map_tensors(lambda tensor: tensor[rows], record)


def pick(values: Tensor, chosen: Tensor) -> Tensor:
    """Row by row, the `chosen` [B] of `values` [B, H, ...]."""
    return values[torch.arange(len(chosen), device=chosen.device), chosen]


def put_rows(record: Record, rows: Tensor, values: Record) -> Record:
    """A copy of `record` whose batch rows `rows` [R] hold `values`, a record of R rows."""
    return map_tensors(lambda tensor, new: tensor.index_copy(0, rows, new), record, values)


def flatten(record: Any, name: str = "state") -> dict[str, Tensor]:
    """Every tensor of the record, under a dotted name."""
    if record is None:
        return {}
    if isinstance(record, Tensor):
        return {name: record}
    parts = (flatten(value, f"{name}.{field}") for field, value in record._asdict().items())
    return {key: tensor for part in parts for key, tensor in part.items()}


def unflatten(like: Record, tensors: Mapping[str, Tensor], name: str = "state") -> Record:
    """The inverse of `flatten`, for a record with the fields of `like`."""
    return with_leaves(like, (tensors[key] for key in flatten(like, name)))
