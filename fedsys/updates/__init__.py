"""A client's update as one flat vector, its codecs, and the checks on what arrives."""

from fedsys.parts.layout import GlobalModel, Layout
from fedsys.parts.state import State
from fedsys.updates.bits import Rejected
from fedsys.updates.codecs import TensorCodec
from fedsys.updates.replies import Rejection, Reply, Update

__all__ = ["Layout", "TensorCodec"]
