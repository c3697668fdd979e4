"""Codecs: an update as bytes, and back."""

from fedsys.updates.codecs.base import Codec
from fedsys.updates.codecs.topk import TopKCodec

CODECS = (TopKCodec,)

__all__ = ["Codec", "TopKCodec"]
