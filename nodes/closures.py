"""Model patches such as APG remember earlier steps in their closures, so each particle carries its own copy of that."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from types import CellType
from typing import Any

from torch import Tensor

from .caches import Parked, copied, fetch, park

Holder = CellType | dict[Any, Any]  # a variable of a closure, or a dict in one
Memories = dict[int, list[dict[Any, Any]]]  # by patch and holder, the entries that differ from those at the start


class Closures:
    """Only a patch that stores a tensor is rolled back. One that just counts or logs sees every call."""

    def __init__(self, guiders: Iterable[Any]) -> None:
        options = (option for guider in guiders for option in getattr(guider, "model_options", {}).values())
        patches = (patch for option in options for patch in (option if isinstance(option, list) else [option]))
        self.holders = [list(holders_of(patch)) for patch in patches]
        self.first = [[entries(holder) for holder in holders] for holders in self.holders]
        self.remembering: set[int] = set()

    @contextmanager
    def recalled(self, memories: Memories) -> Iterator[Memories]:
        """The patches as a particle left them, and then as they were. What it leaves now is put in the result."""
        left: Memories = {}
        self.load(memories)
        try:
            yield left
        finally:
            left |= self.save()
            self.load({})

    def save(self) -> Memories:
        memories = {}
        for patch, holders in enumerate(self.holders):
            changes = [changed(*pair) for pair in zip(self.first[patch], map(entries, holders), strict=True)]
            parked: list[Parked] = []
            memories[patch] = copied(changes, Tensor, park)
            copied(memories[patch], Parked, parked.append)
            if parked:
                self.remembering.add(patch)
        return {patch: memories[patch] for patch in self.remembering}

    def load(self, memories: Memories) -> None:
        for patch in self.remembering:
            for index, (holder, first) in enumerate(zip(self.holders[patch], self.first[patch], strict=True)):
                values = first | (copied(memories[patch][index], Parked, fetch) if patch in memories else {})
                if isinstance(holder, dict):
                    holder.clear()
                    holder.update(values)
                elif values:
                    holder.cell_contents = values[None]


def holders_of(patch: Any) -> Iterator[Holder]:
    for cell in getattr(patch, "__closure__", None) or ():
        yield cell
        yield from (value for value in entries(cell).values() if type(value) is dict)


def entries(holder: Holder) -> dict[Any, Any]:
    if isinstance(holder, dict):
        return dict(holder)
    with suppress(ValueError):  # a variable that has no value yet
        return {None: holder.cell_contents}
    return {}


def changed(before: dict[Any, Any], now: dict[Any, Any]) -> dict[Any, Any]:
    return {key: value for key, value in now.items() if key not in before or value is not before[key]}
