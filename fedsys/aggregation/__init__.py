"""Rules that turn an n x d matrix of updates into one, and their settings."""

from fedsys.aggregation.aggregators import (
    LASA,
    Aggregate,
    Aggregator,
    CenteredClipping,
    GeometricMedian,
    Inputs,
    Krum,
    Mean,
    Median,
    MultiKrum,
    Screening,
    TrimmedMean,
)
from fedsys.aggregation.filtering import CAF
from fedsys.aggregation.rules import (
    centered_clipping,
    clip_norms,
    geometric_median,
    krum,
    mean,
    median,
    mix_neighbours,
    multi_krum,
    trimmed_mean,
)
from fedsys.aggregation.trusted import FLTrust, TrustedCAF, TrustedMean, fltrust

AGGREGATORS = (
    Mean,
    Median,
    TrimmedMean,
    Krum,
    MultiKrum,
    GeometricMedian,
    CenteredClipping,
    CAF,
    LASA,
    Screening,
    FLTrust,
    TrustedCAF,
    TrustedMean,
)

__all__ = [
    "CAF",
    "LASA",
    "Aggregate",
    "Aggregator",
    "CenteredClipping",
    "FLTrust",
    "GeometricMedian",
    "Inputs",
    "Krum",
    "Mean",
    "Median",
    "MultiKrum",
    "Screening",
    "TrimmedMean",
    "TrustedCAF",
    "TrustedMean",
    "centered_clipping",
    "clip_norms",
    "fltrust",
    "geometric_median",
    "krum",
    "mean",
    "median",
    "mix_neighbours",
    "multi_krum",
    "trimmed_mean",
]
