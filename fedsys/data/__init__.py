"""Data sets, their partition among clients, and their corruption."""

from fedsys.data.dataset import Data, Dataset
from fedsys.data.images import Images
from fedsys.data.partitions import Partition

__all__ = ["Data", "Dataset", "Images", "Partition"]
