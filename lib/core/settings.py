"""Frozen settings that carry their own limits and help, for nodes, flags and saved runs alike."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from typing import Any, Self

from .errors import MenuraError

AUTO = "auto"
MAX_SEED = 2**32 - 1


@dataclass(frozen=True)
class Spec:
    """What one setting may hold. Its type is that of its default."""

    default: Any
    help: str
    limits: tuple[float, float] | None = None
    step: float | None = None
    choices: tuple[str, ...] = ()
    advanced: bool = False

    def checked(self, name: str, value: object) -> Any:
        if isinstance(self.default, bool):
            if not isinstance(value, bool):
                raise MenuraError(f"'{name}' cannot be {value!r}. Give true or false.")
            return value
        if self.limits is not None:
            low, high = self.limits
            whole = isinstance(self.default, int)
            number: Any = value
            if isinstance(value, bool) or not isinstance(value, Integral if whole else Real):
                number = float("nan")
            if not low <= number <= high:
                kind = "a whole number" if whole else "a number"
                raise MenuraError(f"'{name}' cannot be {value!r}. Give {kind} from {low} to {high}.")
            return int(number) if whole else float(number)
        if self.choices and str(value) not in self.choices:
            raise MenuraError(f"'{name}' cannot be {value!r}. Choose one of: {', '.join(self.choices)}.")
        return str(value)


def setting(default: Any, help: str, **rules: Any) -> Any:
    """Declare a field of a Settings class; `rules` are the other fields of Spec."""
    return field(default=default, metadata={"spec": Spec(default, help, **rules)})


@dataclass(frozen=True)
class Settings:
    def __post_init__(self) -> None:
        for name, spec in self.specs().items():
            object.__setattr__(self, name, spec.checked(name, getattr(self, name)))

    @classmethod
    def specs(cls) -> dict[str, Spec]:
        return {item.name: item.metadata["spec"] for item in fields(cls)}

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        if unknown := sorted(set(values) - set(cls.specs())):
            raise MenuraError(f"There is no setting '{unknown[0]}'. Use one of: {', '.join(cls.specs())}.")
        return cls(**values)
