"""A client's update as one flat vector, its way to the server, and the checks on what arrives."""

from fedsys.parts.layout import Layout
from fedsys.updates.codec import TensorCodec

__all__ = ["Layout", "TensorCodec"]
