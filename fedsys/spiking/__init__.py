"""Spike encoders, the fused layers, and energy estimates."""

from fedsys.parts.randomness import Noise
from fedsys.spiking.block import BNTTLIF, NormLIF
from fedsys.spiking.encoders import Encoder
from fedsys.spiking.network import Readout, SpikeConv2d
from fedsys.spiking.neuron import Neuron

__all__ = ["BNTTLIF", "Encoder", "Neuron", "Noise", "NormLIF", "Readout", "SpikeConv2d"]
