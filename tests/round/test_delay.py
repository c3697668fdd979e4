import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from fedsys.errors import InputError
from fedsys.models import CNN, Semantic, SpikingCNN, Task
from fedsys.models.layers import list_layers
from fedsys.round.delay import DelayModel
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


def test_speeds_spread_as_far_as_is_asked_and_follow_from_the_seed():
    def deal(seed):
        return [d.forward_seconds for d in DelayModel(spread=16).devices(5, 2 * 10**9, seed)]

    assert sorted(deal(0)) == pytest.approx([1, 2, 4, 8, 16])
    assert deal(0) == deal(0) != deal(1)


def test_a_table_gives_each_device_or_each_kind(tmp_path):
    path = tmp_path / "devices.csv"
    path.write_text("\ufeffName;CPU_Hz;dropout\r\npi;1e9;0,25\r\nphone;4e9;0\r\n", "utf-8")
    own = DelayModel(path=path).devices(2, 10**9)
    assert [(device.forward_seconds, device.dropout) for device in own] == [(1, 0.25), (0.25, 0)]
    assert sorted(DelayModel(path=path).devices(10, 10**9)) == sorted(own * 5)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("cpu_hz,speed\n1,2", "column.s. speed"),
        ("cpu_hz,dropout\n1,0\n2,1.5", "line 3 has '1.5' in the column 'dropout'"),
        ("cpu_hz,dropout\n1,0\n,0", "line 3 has '' in the column 'cpu_hz'"),
        ("uplink_w\n1", "delay.uplink_w is set"),
    ],
)
def test_a_faulty_table_is_refused_with_its_cause(tmp_path, text, cause):
    (tmp_path / "devices.csv").write_text(text)
    with pytest.raises(InputError, match=cause):
        DelayModel(path=tmp_path / "devices.csv", uplink_w=2).devices(2, 1)
