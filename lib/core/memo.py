"""Remembering the latest results within a limit of memory."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Generic, Protocol, TypeVar


class _Sized(Protocol):
    @property
    def nbytes(self) -> int: ...


Value = TypeVar("Value", bound=_Sized)


class Memo(Generic[Value]):
    """Drops what was used longest ago once it holds more than `limit` bytes. Its values must not be changed."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._values: OrderedDict[Hashable, Value] = OrderedDict()
        self.nbytes = 0

    def get(self, key: Hashable, compute: Callable[[], Value]) -> Value:
        if key in self._values:
            self._values.move_to_end(key)
            return self._values[key]
        value = self._values[key] = compute()
        self.nbytes += value.nbytes
        while self.nbytes > self._limit:
            self.nbytes -= self._values.popitem(last=False)[1].nbytes
        return value

    def clear(self) -> None:
        self._values.clear()
        self.nbytes = 0
