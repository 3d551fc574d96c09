"""Named things that plugins add, and that leave with them."""

from collections.abc import ItemsView, Iterator, Mapping, ValuesView
from typing import TypeVar

from callboard.supervisor.cell import current_cell
from callboard.supervisor.refusal import Refused

T = TypeVar("T")


class Registry(Mapping[str, T]):
    """Iterates in order of name, so that nothing depends on which plugin started first."""

    def __init__(self) -> None:
        self._items: dict[str, T] = {}

    def add(self, name: str, item: T) -> None:
        """Keep `item` for as long as the calling cell runs."""
        cell = current_cell()
        if name in self._items:
            raise Refused("config", f"{type(self).__name__} already has {name!r}")
        self._items = dict(sorted({**self._items, name: item}.items()))
        cell.defer(lambda: self._items.pop(name))

    def __getitem__(self, name: str) -> T:
        return self._items[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def values(self) -> ValuesView[T]:
        return self._items.values()

    def items(self) -> ItemsView[str, T]:
        return self._items.items()

    def __len__(self) -> int:
        return len(self._items)
