"""Shows a run's progress, which it reports to the `fedsys` logger."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager

log = logging.getLogger("fedsys")


@contextmanager
def showing_progress() -> Iterator[None]:
    """Print the log, unless the caller has given it a handler or a level of their own."""
    level = log.level
    propagate = log.propagate
    handler = logging.StreamHandler(sys.stdout)
    if not log.handlers:
        log.addHandler(handler)
        log.propagate = False
    log.setLevel(level or logging.INFO)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
        log.propagate = propagate


def printable(text: str) -> str:
    """The text, with escapes for line breaks, control codes and bytes that are no characters."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
