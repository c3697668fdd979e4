"""Flower strategies on the Message API. Each also works in a Flower app of your own."""

from strategies.fedavg import FedAvgSNN

__all__ = ["FedAvgSNN"]
