import matplotlib
import pytest

from fedsys.studies.charts import STYLE, Series, plot_lines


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
    figure = plot_lines([Series("a", [1, 2], [2, 99], [5, 5])], "Round", name)
    heights = figure.axes[0].collections[0].get_paths()[0].vertices[:, 1]
    assert (heights.min(), heights.max()) == band


def test_a_single_round_gets_no_fractional_ticks():
    assert shown_ticks(plot_lines([Series("a", [3], [50], [0])], "Round", "Accuracy %")) == [3]


def test_the_long_labels_of_bytes_have_room():
    series = Series("a", [19.3e6, 38.6e6], [10, 20], [0, 0])
    assert 2 <= len(shown_ticks(plot_lines([series], "Bytes", "Accuracy %", wide="x"))) <= 5


@pytest.mark.parametrize("label", ["a", "trimmed-mean, sign-flip", "a setting, " * 12])
def test_a_figure_keeps_to_its_column_and_the_legend_clear_of_the_data(label):
    series = [Series(f"{label}{n}", [1, 2], [n, 50], [1, 1]) for n in range(32)]
    figure = plot_lines(series, "Round", "Accuracy %")
    figure.draw_without_rendering()
    legend, axes = figure.legends[0].get_window_extent(), figure.axes[0]
    assert figure.get_figwidth() == 3.4
    assert 0 <= legend.x0 < legend.x1 <= figure.bbox.width
    assert legend.y0 >= axes.bbox.y1 > axes.bbox.y0 + 1.5 * figure.dpi
    in_grey = {(line.get_marker(), str(line._unscaled_dash_pattern)) for line in axes.lines}
    assert len(in_grey) == 32
