"""The rules with their settings, as a strategy calls them."""

from abc import abstractmethod
from collections.abc import Iterable
from typing import ClassVar, Literal, NamedTuple

import torch
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor

from fedsys.aggregation import rules
from fedsys.aggregation.screening import score_updates
from fedsys.errors import InputError
from fedsys.parts.context import Part
from fedsys.parts.settings import whole_share

MAJORITY = 3
"""The fewest updates among which the honest ones can outnumber an attacker."""
DENSE = 0.5
"""The median of a coordinate is zero unless at least this share of the updates have it."""


class Inputs(NamedTuple):
    """What a rule is given in a round.

    For example:

        >>> from fedsys.aggregation import Median
        >>> updates = torch.tensor([[1.0], [2.0], [3.0], [4.0], [100.0]])
        >>> inputs = Inputs(updates, examples=torch.ones(5), malicious=1, previous=None)
        >>> Median().combine(inputs).step
        tensor([3.])
    """

    updates: Tensor
    """n x d, with a client's update in each row."""
    examples: Tensor
    """What each client claims to hold. A robust rule does not look."""
    malicious: int
    """The number of attackers to assume."""
    previous: Tensor | None
    """The last round's step, on the scale of an update."""
    records: Tensor | None = None
    """What the rule has noted of each client so far: a number, at first zero."""


class Aggregate(NamedTuple):
    """What a rule makes of a round's updates.

    For example:

        >>> updates, kept = torch.tensor([[1.0], [3.0], [100.0]]), [0, 1]
        >>> Aggregate(updates[kept].mean(0), kept)
        Aggregate(step=tensor([2.]), selected=[0, 1], records=None)
    """

    step: Tensor
    """The d-vector that takes the place of the updates' mean."""
    selected: list[int] | None = None
    """The rows that were kept, if the rule selects."""
    records: Tensor | None = None
    """Each client's new record, if the rule keeps any."""


class Aggregator(Part):
    """Makes one step of a round's updates. A subclass defines `combine`.

    For example:

        >>> from fedsys.aggregation import Aggregate
        >>> class Vote(Aggregator):
        ...     def combine(self, inputs):
        ...         return Aggregate(0.01 * inputs.updates.sign().sum(0).sign())
        >>> settings = {"aggregator.name": Vote}  # for fedsys.run
    """

    name: str
    before: Literal["none", "clip", "arc", "nnm", "arc+nnm"] = "none"
    """What comes before the rule: norm clipping, adaptive clipping, or nearest-neighbour mixing."""
    reuse: NonNegativeInt = 0
    """The rounds for which a client's last update is weighed again, while it is not drawn."""
    clip_norm: PositiveFloat | None = None
    """The length to which `clip` shortens updates. By default the round's median length."""
    assumed: float = Field(0.25, ge=0, lt=0.5)
    """The share of attackers that trimming, Krum, CAF, screening, `arc` and `nnm` assume."""
    momentum: float = Field(0.0, ge=0, lt=1)
    """The server's momentum: the share of its last step that it adds to the rule's result."""

    counts_attackers: ClassVar[bool] = False
    """Whether the rule reads `inputs.malicious`. Only then may a config set `assumed`."""
    by_coordinate: ClassVar[bool] = False
    """Whether it treats each coordinate by itself, so that a run refuses sparse updates."""
    needs_samples: ClassVar[bool] = False
    """Whether it asks for `self.trusted_update`, so that a run needs `data.validation`."""

    def __call__(
        self,
        updates: Tensor,
        examples: Tensor,
        previous: Tensor | None = None,
        records: Tensor | None = None,
    ) -> Aggregate:
        malicious = self.attackers_among(len(updates))
        if self.before == "clip":
            updates = rules.clip_norms(updates, self.clip_norm)
        if "arc" in self.before:
            updates = rules.clip_adaptively(updates, malicious)
        if "nnm" in self.before:
            updates = rules.mix_neighbours(updates, malicious)
        inputs = Inputs(updates, examples.to(updates), malicious, previous, records)
        if previous is None or not self.momentum:
            return self.combine(inputs)
        # v ← β·v + rule(u), where v settles at 1/(1 - β) times the size of an update.
        result = self.combine(inputs._replace(previous=(1 - self.momentum) * previous))
        return result._replace(step=result.step + self.momentum * previous)

    @abstractmethod
    def combine(self, inputs: Inputs) -> Aggregate:
        """Make one step of the round's updates."""

    def statistics(self, rows: Tensor, examples: Tensor) -> Tensor:
        """Normalisation statistics are no way around a robust rule: they get the median."""
        return rules.median(rows)

    @property
    def needs_rows(self) -> bool:
        """If not, it may get the updates' mean in their place, with each weighed by `weigh`."""
        return True

    def weigh(self, examples: float) -> float:
        return 1.0

    def attackers_among(self, replies: int) -> int:
        """f. A share that rounded down to nobody would leave the mean, under a robust name."""
        return max(
            whole_share(self.assumed, replies), int(self.assumed > 0 and replies >= MAJORITY)
        )

    def fewest_replies(self) -> int:
        """With fewer the rule could tell no attacker, so the round leaves the model as it was."""
        compares = self.by_coordinate or self.counts_attackers
        fixed_clip = self.before == "clip" and self.clip_norm
        return MAJORITY if compares or not (self.before == "none" or fixed_clip) else 1

    def check(self, clients: int) -> None:
        """Raises InputError if the rule cannot work with so many clients in a round."""

    def idle(self) -> dict[str, str]:
        """The fields that nothing reads now, each with the field that has switched it off."""
        read = {
            "clip_norm": self.before == "clip",
            "assumed": self.before not in ("none", "clip") or self.counts_attackers,
        }
        return {field: "before" for field, is_read in read.items() if not is_read}


class Mean(Aggregator):
    """The mean. After clipping or mixing it counts as robust, and weighs clients equally.

    For example:

        >>> from fedsys.aggregation import Inputs
        >>> updates = torch.tensor([[1.0], [2.0], [3.0], [4.0], [100.0]])
        >>> inputs = Inputs(updates, examples=torch.ones(5), malicious=1, previous=None)
        >>> Mean().combine(inputs).step
        tensor([22.])
    """

    name: Literal["mean"] = "mean"
    weights: Literal["examples", "equal"] = "examples"
    """Weigh each client by the images that it holds, or all alike."""
    divisor: Literal["all", "senders"] = "all"
    """Divide a coordinate by all clients, or only by those whose update has it."""

    def combine(self, inputs: Inputs) -> Aggregate:
        step = self._average(inputs.updates, inputs.examples)
        if self.divisor == "senders":
            senders = self._average(
                ((row != 0).to(step) for row in inputs.updates), inputs.examples
            )
            step /= senders.masked_fill_(senders == 0, 1)
        return Aggregate(step)

    def statistics(self, rows: Tensor, examples: Tensor) -> Tensor:
        if self.before != "none":
            return super().statistics(rows, examples)
        return self._average(rows, examples)

    def idle(self) -> dict[str, str]:
        return super().idle() | ({} if self.before == "none" else {"weights": "before"})

    @property
    def needs_rows(self) -> bool:
        is_plain = self.before == "none" and self.divisor == "all" and not self.reuse
        return not is_plain or type(self) is not Mean

    def weigh(self, examples: float) -> float:
        return examples if self.weights == "examples" and self.before == "none" else 1.0

    def _average(self, rows: Iterable[Tensor], examples: Tensor) -> Tensor:
        """To the very bits that a server gets which adds each update as it arrives."""
        mean = rules.RunningMean()
        for row, count in zip(rows, examples.tolist(), strict=True):
            mean.add(row, self.weigh(count))
        return mean.value


class Median(Aggregator):
    """The median of each coordinate.

    For example:

        >>> from fedsys.aggregation import Inputs
        >>> updates = torch.tensor([[1.0], [2.0], [3.0], [4.0], [100.0]])
        >>> inputs = Inputs(updates, examples=torch.ones(5), malicious=1, previous=None)
        >>> Median().combine(inputs).step
        tensor([3.])
    """

    name: Literal["median"] = "median"
    by_coordinate = True

    def combine(self, inputs: Inputs) -> Aggregate:
        return Aggregate(rules.median(inputs.updates))


class TrimmedMean(Aggregator):
    """The mean of each coordinate without its f smallest and f largest values.

    For example:

        >>> from fedsys.aggregation import Inputs
        >>> updates = torch.tensor([[1.0], [2.0], [3.0], [4.0], [100.0]])
        >>> inputs = Inputs(updates, examples=torch.ones(5), malicious=1, previous=None)
        >>> TrimmedMean().combine(inputs).step
        tensor([3.])
    """

    name: Literal["trimmed-mean"] = "trimmed-mean"
    counts_attackers = by_coordinate = True

    def combine(self, inputs: Inputs) -> Aggregate:
        return Aggregate(rules.trimmed_mean(inputs.updates, inputs.malicious))


class Selecting(Aggregator):
    counts_attackers = True

    def best(self, inputs: Inputs, keep: int) -> Aggregate:
        # Dropped replies can leave fewer than 2f + 3. The scores then take the f that fits.
        malicious = min(inputs.malicious, max(0, (len(inputs.updates) - 3) // 2))
        selected = sorted(rules.krum_ranking(inputs.updates, malicious)[:keep].tolist())
        return Aggregate(rules.mean(inputs.updates[selected]), selected)

    def check(self, clients: int) -> None:
        malicious = self.attackers_among(max(clients, MAJORITY))
        if clients < 2 * malicious + 3:
            raise InputError(
                f"{self.name} needs 2f + 3 = {2 * malicious + 3} clients in a round for f = "
                f"{malicious}, and has {clients}. Raise partition.clients or strategy.fraction"
                + (", or lower aggregator.assumed." if malicious > 1 else ".")
            )


class Krum(Selecting):
    """The one update that is closest to its n - f - 2 nearest neighbours.

    For example:

        >>> from fedsys.aggregation import Inputs
        >>> updates = torch.tensor([[1.0], [2.0], [3.0], [4.0], [100.0]])
        >>> inputs = Inputs(updates, examples=torch.ones(5), malicious=1, previous=None)
        >>> Krum().combine(inputs).step
        tensor([2.])
    """

    name: Literal["krum"] = "krum"

    def combine(self, inputs: Inputs) -> Aggregate:
        return self.best(inputs, keep=1)


class MultiKrum(Selecting):
    """The mean of the updates with the best Krum scores.

    For example:

        >>> from fedsys.aggregation import Inputs
        >>> updates = torch.tensor([[1.0], [2.0], [3.0], [4.0], [100.0]])
        >>> inputs = Inputs(updates, examples=torch.ones(5), malicious=1, previous=None)
        >>> MultiKrum().combine(inputs).step
        tensor([2.5000])
    """

    name: Literal["multi-krum"] = "multi-krum"
    keep: PositiveInt | None = None
    """How many are kept. By default n - f."""

    def combine(self, inputs: Inputs) -> Aggregate:
        replies = len(inputs.updates)
        # Dropped replies can leave no more than `keep`, and to keep all is the plain mean.
        if self.keep and self.keep < replies:
            return self.best(inputs, self.keep)
        return self.best(inputs, replies - inputs.malicious)

    def check(self, clients: int) -> None:
        super().check(clients)
        if (self.keep or 0) >= clients:
            raise InputError(
                f"aggregator.keep leaves out none of the {clients} clients of a round. Lower it."
            )


class GeometricMedian(Aggregator):
    """The point with the least sum of distances to the updates.

    For example:

        >>> from fedsys.aggregation import Inputs
        >>> updates = torch.tensor([[1.0], [2.0], [3.0], [4.0], [100.0]])
        >>> inputs = Inputs(updates, examples=torch.ones(5), malicious=1, previous=None)
        >>> GeometricMedian().combine(inputs).step.round()
        tensor([3.])
    """

    name: Literal["geometric-median"] = "geometric-median"

    def combine(self, inputs: Inputs) -> Aggregate:
        return Aggregate(rules.geometric_median(inputs.updates))

    def fewest_replies(self) -> int:
        return MAJORITY


class CenteredClipping(Aggregator):
    """The mean of the updates, each clipped to a ball around the last round's step.

    For example:

        >>> from strategies import FedAvgSNN
        >>> strategy = FedAvgSNN(aggregator=CenteredClipping(radius=1.0))
    """

    name: Literal["centered-clipping"] = "centered-clipping"
    radius: PositiveFloat | None = None
    """τ. By default the median distance from the centre."""
    iterations: int = Field(3, ge=1, le=1000)
    """How often the centre is moved."""

    def combine(self, inputs: Inputs) -> Aggregate:
        updates = inputs.updates
        centre = inputs.previous
        return Aggregate(rules.centered_clipping(updates, centre, self.radius, self.iterations))

    def fewest_replies(self) -> int:
        return super().fewest_replies() if self.radius else MAJORITY


class LASA(Aggregator):
    """For each layer, the mean of the updates whose length and signs are usual in it.

    For example:

        >>> from strategies import FedAvgSNN
        >>> strategy = FedAvgSNN(aggregator=LASA(sparsity=0.3))
    """

    name: Literal["lasa"] = "lasa"
    sparsity: float = Field(0.3, ge=0, lt=1)
    """The share of each update's values that are set to zero first: the smallest."""
    length_radius: PositiveFloat = 1.0
    """The standard deviations by which a layer's length may be off the median."""
    sign_radius: PositiveFloat = 1.0
    """The same for its share of positive values."""

    def combine(self, inputs: Inputs) -> Aggregate:
        layout = getattr(self, "layout", None)  # outside a round, the update is one layer
        sizes = layout.sizes if layout else inputs.updates.shape[1:]
        radii = self.length_radius, self.sign_radius
        return Aggregate(rules.lasa(inputs.updates, sizes, self.sparsity, *radii))

    def fewest_replies(self) -> int:
        return MAJORITY


class Screening(Aggregator):
    """The mean without f clients: those that are odd now, then those with the worst record.

    For example:

        >>> from strategies import FedAvgSNN
        >>> strategy = FedAvgSNN(aggregator=Screening(assumed=0.25))
    """

    name: Literal["screening"] = "screening"
    tolerance: PositiveFloat = 6.0
    """The median absolute deviations past which an update is odd."""
    counts_attackers = True

    def combine(self, inputs: Inputs) -> Aggregate:
        scores = score_updates(inputs.updates, inputs.malicious)
        # Not their sum: a lone opponent is unlike all others, which would cancel its opposition.
        suspicion = torch.maximum(scores.likeness, scores.opposition)
        # Capped, so that no client can earn in one round the credit to oppose for many.
        records = (suspicion - suspicion.median()).clamp(-self.tolerance, self.tolerance).cpu()
        records += 0 if inputs.records is None else inputs.records
        oddness = torch.stack(scores).amax(0)
        ranks = zip(
            oddness.where(oddness > self.tolerance, 0).tolist(), records.tolist(), strict=True
        )
        order = [row for _, row in sorted((rank, row) for row, rank in enumerate(ranks))]
        selected = sorted(order[: len(order) - inputs.malicious])
        return Aggregate(rules.mean(inputs.updates[selected]), selected, records)


def check_defence(rule: Aggregator, clients: int) -> None:
    """Raises InputError if it cannot, in a round of so many clients."""
    title = rule.name if rule.before == "none" else f"{rule.name} after {rule.before}"
    if clients < rule.fewest_replies():
        raise InputError(
            f"{title} needs {rule.fewest_replies()} clients in a round to outvote an attacker, and "
            f"has {clients}. Raise partition.clients or strategy.fraction, or any timing.buffer."
        )
    needs_share = "assumed" not in rule.idle() and (rule.before != "none" or type(rule) is not Krum)
    if needs_share and not rule.assumed and not getattr(rule, "keep", None):
        raise InputError(f"With aggregator.assumed=0, {title} would stop nobody. Raise it.")


def needs_density(rule: Aggregator) -> bool:
    return rule.by_coordinate and "nnm" not in rule.before  # mixing fills the updates


def refuse_sparse(rule: Aggregator, cause: str, remedy: str) -> None:
    raise InputError(
        f"{rule.name} works coordinate by coordinate, and under {cause} most of each update is "
        f"zero, so most of its result would be. {remedy}, or choose an aggregator.name that takes "
        "whole updates, such as caf or screening."
    )
