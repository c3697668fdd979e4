"""Flower strategies on the Message API. Each also works in a Flower app of your own."""

from strategies.attacked import Attacked
from strategies.fedavg import FedAvgSNN
from strategies.topk import TopK

__all__ = ["Attacked", "FedAvgSNN", "TopK"]
