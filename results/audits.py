"""An audit's table, as losses against its reference."""

from fedsys.studies.findings import NO_ATTACK, REFERENCE
from results.samples import Sample, Study


class Audit(Study):
    def __init__(self, name: str, reference: Sample | None = None) -> None:
        super().__init__(name)
        self.reference = self(REFERENCE) if reference is None else reference

    @property
    def untargeted(self) -> list[str]:
        others = (REFERENCE, NO_ATTACK)
        return [name for name in self.settings if name not in others and "backdoor" not in name]

    @property
    def ranked(self) -> list[str]:
        """The untargeted attacks that have been run, the worst first."""
        return sorted(filter(self.lost, self.untargeted), key=lambda name: -self.lost(name).mean)

    @property
    def worst(self) -> str:
        return self.ranked[0]

    def lost(self, attack: str) -> Sample:
        return self.reference - self(attack)
