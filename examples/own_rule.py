"""An aggregation rule of your own, and its audit. In this folder:

fedsys audit quickstart partition.clients=8 aggregator.name=own_rule:Nearest --quick
"""

from fedsys import InputError
from fedsys.aggregation import Aggregate, Aggregator, Inputs, median


class Nearest(Aggregator):
    """The mean of the n - f updates that are nearest to the coordinate-wise median."""

    counts_attackers = True

    def combine(self, inputs: Inputs) -> Aggregate:
        distances = (inputs.updates - median(inputs.updates)).norm(dim=1)
        kept = distances.argsort(stable=True)[: len(distances) - inputs.malicious]
        return Aggregate(inputs.updates[kept].mean(0), sorted(kept.tolist()))

    def check(self, clients: int) -> None:
        if int(self.assumed * clients) < 1:  # f, which `combine` gets as inputs.malicious
            raise InputError("Nearest would drop nobody. Raise partition.clients.")
