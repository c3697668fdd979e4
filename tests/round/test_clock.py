import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from fedsys.errors import InputError
from fedsys.models import CNN, Semantic, SpikingCNN, Task
from fedsys.models.layers import list_layers
from fedsys.round.timing import DelayModel
from fedsys.spiking.encoders import Rate
from strategies.budgets import Work


def test_the_papers_settings_give_its_link_rates():
    (device,) = DelayModel().devices(1, operations=1)
    assert device.bits_up_per_second == pytest.approx(24.582e6, abs=500)
    assert device.bits_down_per_second == pytest.approx(538.08e6, abs=5000)


def test_a_delay_is_upload_plus_download_plus_compute():
    (device,) = DelayModel().devices(1, operations=10**7)
    work = Work(bytes_down=2e6, bytes_up=1e6, samples=100, share=0.5, fisher_samples=10)
    assert work.seconds_on(device) == pytest.approx(
        8 / 24.582 + 16 / 538.08 + 280 * 0.005, rel=1e-4
    )
    assert work._replace(reach=0.1).passes == pytest.approx(150)


def test_settings_can_differ_by_device():
    model = DelayModel(cpu_hz=[1e9, 4e9], interference_w=[0, 1e-7])
    slow, jammed = model.devices(2, operations=10**9)
    assert (slow.forward_seconds, jammed.forward_seconds) == (1, 0.25)
    assert jammed.bits_up_per_second == pytest.approx(1e6, rel=1e-4)  # log2(1 + 1)
    with pytest.raises(InputError, match="2 values for 3 clients"):
        model.devices(3, operations=1)


@pytest.mark.parametrize("settings", [Semantic(), CNN(), SpikingCNN(steps=3, fused=False)])
def test_operations_equal_torchs_count(settings):
    net, image = settings.build(Task(3, 32, 2), Rate()).eval(), torch.rand(3, 32, 32)
    with FlopCounterMode(display=False) as counter:
        net(image[None])
    assert (
        2 * sum(layer.operations for layer in list_layers(net, image)) == counter.get_total_flops()
    )
