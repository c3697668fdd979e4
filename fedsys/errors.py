"""What can go wrong in a run. Each message names the cause, and the remedy if there is one."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(Exception):
    """A mistake in the settings or the data, found before round 1.

    For example:

        >>> import fedsys
        >>> try:
        ...     fedsys.run("quickstart", {"rounds": 0})
        ... except fedsys.InputError as error:
        ...     print("rounds" in str(error))
        True
    """


class RunError(Exception):
    """A run that started and could not go on.

    For example:

        >>> import fedsys
        >>> def accuracy_at(rate):
        ...     try:
        ...         return fedsys.run("quickstart", {"train.lr": rate}).metrics["accuracy"]
        ...     except fedsys.RunError:  # such as a model that has turned NaN
        ...         return None
    """


class Diverged(RunError):
    """The model, or every client's update of it, has turned NaN or infinite."""


class Rejected(ValueError):
    """A reply that cannot be used. The run goes on without it."""


def unknown(what: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a name that does not exist, with the nearest one that does."""
    names = sorted(known)
    nearest = get_close_matches(name, names, n=1)
    remedy = f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from: {', '.join(names)}."
    return InputError(f"Unknown {what} {name!r}. {remedy}")
