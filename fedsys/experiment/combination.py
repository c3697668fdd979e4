"""Several client algorithms in one run, as in `algorithm.name=[fedprox,own:Head]`."""

from collections import Counter
from functools import cache
from typing import Any, ClassVar, Self

from pydantic import create_model, model_validator

from fedsys.errors import InputError
from fedsys.parts.settings import Settings
from fedsys.training import Algorithm


class Combination(Settings):
    """It has the keys of all its members."""

    name: tuple[str, ...]
    sources: ClassVar[dict[type[Algorithm], dict[str, str]]]
    """For each member, the key here of each of its fields."""

    @model_validator(mode="after")
    def _members_agree(self) -> Self:
        self.list_members()
        return self

    @classmethod
    def find_keys(cls, key: str) -> list[str]:
        """Those that stand for a key that several members have."""
        field = key.removeprefix("algorithm.")
        return [f"algorithm.{keys[field]}" for keys in cls.sources.values() if field in keys]

    def list_members(self) -> tuple[Algorithm, ...]:
        return tuple(
            kind(**{field: getattr(self, key) for field, key in keys.items()})
            for kind, keys in self.sources.items()
        )

    def idle(self) -> dict[str, str]:
        return {
            keys[field]: keys.get(cause, cause)
            for member, keys in zip(self.list_members(), self.sources.values(), strict=True)
            for field, cause in member.idle().items()
        }


@cache
def combine(*kinds: type[Algorithm]) -> type[Combination]:
    """A field that two of them have gets its class's name before it, as in `feddyn_alpha`."""
    titles = [kind.__name__.lower() for kind in kinds]
    if not kinds or len(set(titles)) < len(titles):
        raise InputError("algorithm.name has to list at least one algorithm, and each class once.")
    counts = Counter(field for kind in kinds for field in kind.model_fields)
    names = tuple(kind.model_fields["name"].default for kind in kinds)
    fields: dict[str, Any] = {"name": (tuple[str, ...], names)}
    sources: dict[type[Algorithm], dict[str, str]] = {}
    for kind, title in zip(kinds, titles, strict=True):
        own = {field: info for field, info in kind.model_fields.items() if field != "name"}
        sources[kind] = {f: f"{title}_{f}" if counts[f] > 1 else f for f in own}
        fields |= {sources[kind][field]: (info.annotation, info) for field, info in own.items()}
    combination = create_model("Combination", __base__=Combination, **fields)
    combination.sources = sources
    return combination
