"""Flower strategies on the Message API. Each also works in a Flower app of your own."""

from strategies.act import ACT
from strategies.attacked import Attacked
from strategies.ef21 import EF21
from strategies.fedavg import FedAvgSNN
from strategies.fedpaq import FedPAQ
from strategies.fttq import FTTQ
from strategies.stc import STC
from strategies.topk import TopK

__all__ = ["ACT", "EF21", "FTTQ", "STC", "Attacked", "FedAvgSNN", "FedPAQ", "TopK"]
