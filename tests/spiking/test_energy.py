import pytest
import torch

from fedsys.models import SpikingCNN, Task
from fedsys.spiking import energy
from fedsys.spiking.encoders import Direct, SignedRate

INTEGER = energy.COSTS["int"]


def measured(encoder):
    net = SpikingCNN().build(Task(3, 28, 62), encoder)
    images = torch.rand(4, 3, 28, 28)
    for _ in range(15):  # until the running statistics let the neurons fire
        net(images)
    return net.eval(), images, {a.name: a for a in energy.measure(net, images)}


@pytest.fixture(scope="module")
def signed():
    return measured(SignedRate())


@pytest.mark.parametrize(
    ("name", "rate", "cnn", "snn"),
    [
        ("conv1", 0.3, 2_167_603.2, 203_212.8),
        ("conv2", 0.35, 23_121_100.8, 2_528_870.4),
        ("conv3", 0.55, 11_560_550.4, 1_986_969.6),
        ("bn1", 0.5, 80_281.6, 12_544),
        ("fc2", 1.0, 25_395.2, 7_936),
    ],
)
def test_energies_equal_the_papers_table_iv(signed, name, rate, cnn, snn):
    activity = signed[2][name]._replace(rate=rate)
    assert activity.cnn_pj(INTEGER) == pytest.approx(cnn, rel=1e-12)
    assert activity.snn_pj(INTEGER) == pytest.approx(snn, rel=1e-12)


def test_a_rate_is_the_share_of_a_layers_inputs_that_are_not_zero(signed):
    net, images, activities = signed
    seen = []
    for layer in net.layers:
        layer.synapses.register_forward_pre_hook(
            lambda _, x: seen.append((x[0] != 0).double().mean())
        )
    net(images)
    rates = [activities[name].rate for name in ("conv1", "conv2", "conv3", "fc1")]
    assert rates == pytest.approx([float(rate) for rate in seen])
    assert rates[0] == pytest.approx(0.5, abs=0.01)  # E|2x - 1| for uniform x
    assert all(0 < rate < 1 for rate in rates)


def test_only_the_direct_encoders_first_layer_multiplies():
    activities = measured(Direct())[2]
    assert [name for name, activity in activities.items() if activity.multiplies] == ["conv1"]
    conv1 = activities["conv1"]._replace(rate=1)
    assert conv1.snn_pj(INTEGER) == pytest.approx(10 * conv1.cnn_pj(INTEGER))
