"""Counts the samples of a batch of unknown shape."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

DEEPEST = 4


def first_shape(batch: Any, depth: int = 0) -> tuple[int, ...]:
    """That of the first tensor in it whose first dimension is not 0, or (0,)."""
    if isinstance(batch, Tensor):
        return (batch.size(0),) if batch.is_nested else batch.shape or (0,)
    if depth < DEEPEST:
        parts = batch if isinstance(batch, (list, tuple)) else batch.values() if isinstance(batch, Mapping) else ()
        for part in parts:
            if (shape := first_shape(part, depth + 1))[0]:
                return shape
    return (0,)


def loaded_samples(iterator: Any, batch: Any) -> int:
    """The loader's batch size holds whatever the collate function makes of it. Only the last batch may be short."""
    sampler = iterator._index_sampler
    nominal = getattr(sampler, "batch_size", None) if iterator._auto_collation else None
    size = first_shape(batch)[0]
    if size == nominal or not isinstance(nominal, int):
        return size
    if not 0 < size < nominal:
        return nominal
    try:
        return size if iterator._num_yielded >= len(sampler) else nominal
    except (TypeError, NotImplementedError):  # An iterable dataset.
        return size
