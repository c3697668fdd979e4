"""A client's update as one flat vector, and the checks on what arrives."""

from fedsys.updates.layout import Layout, State, Update
from fedsys.updates.wire import Rejected

__all__ = ["Layout", "Rejected", "State", "Update"]
