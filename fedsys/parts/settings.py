"""The base of every component's settings."""

from collections.abc import Iterable
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field

from fedsys.system.plugins import is_own, load_plugin

Share = Annotated[float, Field(ge=0, le=1)]
PositiveShare = Annotated[float, Field(gt=0, le=1)]


class Settings(BaseModel):
    """Checked and immutable. A field `lr` of the section `train` is the config key `train.lr`."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True
    )

    def idle(self) -> dict[str, str]:
        """The fields that nothing reads as things stand, each with the field that makes it so."""
        return {}


S = TypeVar("S", bound=Settings)


def parse(kinds: Iterable[type[S]], values: dict[str, Any], base: Any) -> S:
    """The settings that a message holds: one of `kinds`, or a user's own subclass of `base`."""
    if is_own(values["name"]):
        return load_plugin(values["name"], base)(**values)
    return {kind.model_fields["name"].default: kind for kind in kinds}[values["name"]](**values)


def whole_share(share: float, count: int) -> int:
    """⌊share · count⌋, where 0.29 · 100 is 29 and not 28.999…"""
    return int(share * count + 1e-9)
