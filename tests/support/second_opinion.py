"""An accountant that shares no code with ours."""

import warnings

from prv_accountant import GaussianMechanism, PoissonSubsampledGaussianMechanism, PRVAccountant


def bound_from_below(rate, noise, steps, delta):
    """The true ε is at least this, and within 0.02 of it."""
    one = GaussianMechanism(noise) if rate == 1 else PoissonSubsampledGaussianMechanism(rate, noise)
    with warnings.catch_warnings(action="ignore"):
        accountant = PRVAccountant([one], 0.01, delta / 100, [steps])
        return accountant.compute_epsilon(delta, [steps])[0]
