"""What is learnt: the shape of the samples, a loss, and the scores that judge the result."""

from fedsys.tasks.base import Objective
from fedsys.tasks.classification import Classification
from fedsys.tasks.multilabel import Multilabel
from fedsys.tasks.regression import Regression
from fedsys.tasks.segmentation import Segmentation

OBJECTIVES: tuple[type[Objective], ...] = (Classification, Multilabel, Regression, Segmentation)

__all__ = ["Classification", "Multilabel", "Objective", "Regression", "Segmentation"]
