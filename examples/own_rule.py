"""An aggregation rule of your own, and its audit. In this folder:

fedsys audit quickstart partition.clients=8 aggregator.name=own_rule:Nearest --quick
"""

from fedsys.aggregation import Aggregate, Aggregator, Inputs, median


class Nearest(Aggregator):
    """The mean of the n - f updates that are nearest to the coordinate-wise median."""

    counts_attackers = True

    def combine(self, inputs: Inputs) -> Aggregate:
        distances = (inputs.updates - median(inputs.updates)).norm(dim=1)
        kept = distances.argsort(stable=True)[: len(distances) - inputs.malicious]
        return Aggregate(inputs.updates[kept].mean(0), sorted(kept.tolist()))
