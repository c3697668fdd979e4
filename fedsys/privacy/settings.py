"""What a run promises, and to whom."""

from typing import Literal

from pydantic import Field

from fedsys.parts.settings import Settings


class Privacy(Settings):
    level: str
    secure_sum: Literal["auto"] | bool = "auto"
    """Whether the server learns only the sum of the updates. `auto` is on for real devices
    wherever the run allows it, and off in simulation."""


class NoPrivacy(Privacy):
    """No differential privacy."""

    level: Literal["none"] = "none"


class Private(Privacy):
    epsilon: float = Field(ge=0.05, le=1e6)
    """ε, the budget of the whole run. Less is more private. It has no default."""
    delta: float = Field(1e-5, ge=1e-15, le=0.01)
    """δ. Keep it well under one over the number of samples, or of clients, that are protected."""
    clip: float = Field(1.0, gt=0, le=1e30)
    """C, the greatest length of a sample's gradient, or of a client's update."""


class SamplePrivacy(Private):
    """Each client hides each of its samples, also from the server."""

    level: Literal["sample"] = "sample"


class ClientPrivacy(Private):
    """The server hides each client's whole data from whoever sees the run."""

    level: Literal["client"] = "client"


LEVELS = (NoPrivacy, SamplePrivacy, ClientPrivacy)
