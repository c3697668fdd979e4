"""A torch Dataset as a run's data. See docs/data.md."""

import torchvision

from fedsys.data import Data


class Fashion(Data):
    def torch_datasets(self) -> dict:
        return {
            "train": torchvision.datasets.FashionMNIST(self.path),
            "test": torchvision.datasets.FashionMNIST(self.path, train=False),
        }
