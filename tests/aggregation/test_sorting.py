import numpy as np
import pytest
import torch

from fedsys.aggregation.geometry import sort_columns


@pytest.mark.parametrize("count", [*range(1, 35), 100, 257])
def test_columns_come_out_as_numpy_sorts_them(count):
    rng = np.random.default_rng(count)
    values = rng.choice([np.nan, np.inf, -np.inf, *range(-count, count)], (count, 500))
    matrix = torch.tensor(values)
    np.testing.assert_array_equal(sort_columns(matrix), np.sort(values, axis=0))
    np.testing.assert_array_equal(matrix, values)
