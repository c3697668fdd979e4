"""Spike encoders, the BNTT+LIF block, and energy estimates."""

from fedsys.randomness import Noise
from fedsys.spiking.block import BNTTLIF
from fedsys.spiking.encoders import Encoder
from fedsys.spiking.neuron import Neuron

__all__ = ["BNTTLIF", "Encoder", "Neuron", "Noise"]
