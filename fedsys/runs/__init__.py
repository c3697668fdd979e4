"""The run folder, and what is measured for it."""

from fedsys.runs.folder import RunFolder

__all__ = ["RunFolder"]
