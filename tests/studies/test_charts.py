import matplotlib
import pytest

from fedsys.studies.charts import STYLE, Series, lines


@pytest.fixture(autouse=True)
def styled():
    with matplotlib.rc_context(STYLE):
        yield


def shown_ticks(figure):
    axes = figure.axes[0]
    low, high = axes.get_xlim()
    return [tick for tick in axes.get_xticks() if low <= tick <= high]


@pytest.mark.parametrize(("name", "band"), [("Accuracy %", (0, 100)), ("Loss", (-3, 104))])
def test_only_a_percentages_band_is_kept_between_0_and_100(name, band):
    figure = lines([Series("a", [1, 2], [2, 99], [5, 5])], "Round", name)
    heights = figure.axes[0].collections[0].get_paths()[0].vertices[:, 1]
    assert (heights.min(), heights.max()) == band


def test_a_single_round_gets_no_fractional_ticks():
    assert shown_ticks(lines([Series("a", [3], [50], [0])], "Round", "Accuracy %")) == [3]


def test_the_long_labels_of_bytes_have_room():
    series = Series("a", [19.3e6, 38.6e6], [10, 20], [0, 0])
    assert 2 <= len(shown_ticks(lines([series], "Bytes", "Accuracy %", wide="x"))) <= 5
