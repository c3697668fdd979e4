"""Client classes: each wraps a model and its data, and answers Flower's train messages."""

from clients.client import Client
from clients.mod import compression_mod
from clients.semantic import SemanticClient
from clients.spiking import SpikingClient
from fedsys.runs.memory import Memory
from fedsys.training.settings import Training

__all__ = ["Client", "Memory", "SemanticClient", "SpikingClient", "Training", "compression_mod"]
