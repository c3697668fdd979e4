"""Codecs: an update as bytes, and back."""

from fedsys.updates.codecs.base import Codec
from fedsys.updates.codecs.ef21 import EF21Codec
from fedsys.updates.codecs.exact import ExactCodec
from fedsys.updates.codecs.qsgd import QSGDCodec
from fedsys.updates.codecs.stc import STCCodec
from fedsys.updates.codecs.tensors import TensorCodec
from fedsys.updates.codecs.ternary import TernaryCodec
from fedsys.updates.codecs.topk import TopKCodec

CODECS: tuple[type[Codec], ...]
CODECS = (ExactCodec, TopKCodec, EF21Codec, STCCodec, QSGDCodec, TernaryCodec)
