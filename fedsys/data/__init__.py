"""Data sets, their partition among clients, and their corruption."""

from fedsys.data.dataset import Data, Dataset
from fedsys.data.images import Images

__all__ = ["Data", "Dataset", "Images"]
