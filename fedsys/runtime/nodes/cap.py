"""The limit that a device's owner sets on what all runs together may spend of its privacy."""

from pathlib import Path
from typing import Literal, Self

from pydantic import Field, ValidationError

from fedsys.errors import InputError
from fedsys.experiment.config import FlatConfig, read_yaml, to_layer
from fedsys.experiment.registry import list_plugins
from fedsys.parts.settings import Settings
from fedsys.privacy.account import ACCOUNT, Account, add_up
from fedsys.runtime.signatures import CAP


class Cap(Settings):
    epsilon: float = Field(ge=0)
    delta: float = Field(1e-5, gt=0, lt=1)
    level: Literal["sample", "client"] = "sample"

    @classmethod
    def read(cls) -> Self | None:
        """From the folder in which the device runs, if that has one."""
        if not CAP.exists():
            return None
        try:
            return cls(**to_layer(read_yaml(CAP), CAP))
        except ValidationError as errors:
            error = errors.errors()[0]
            raise InputError(f"Its {CAP} is wrong in {error['loc'][0]}: {error['msg']}.") from None

    def admit(self, config: FlatConfig) -> None:
        """Before anything that the config names is imported."""
        if config.get("privacy.level") != self.level:
            raise InputError(f"Its {CAP} allows only runs with privacy.level={self.level}.")
        if own := list_plugins(config):
            raise InputError(f"Its {CAP} allows no code that comes with a run, as {own[0]} does.")

    def permit(self, folder: Path, account: Account) -> None:
        """`account` is to be that of the run in `folder`, which lies among all other runs'."""
        paths = (p for p in folder.parents[1].glob(f"*/*/{ACCOUNT}") if p.parent != folder)
        others = [own for own in map(Account.read, paths) if own.level == self.level]
        if (epsilon := add_up([*others, account], self.delta)) > self.epsilon:
            raise InputError(
                f"This round would take the device to ε = {epsilon:.3g} over all its runs, and its "
                f"{CAP} allows {self.epsilon:g}."
            )
