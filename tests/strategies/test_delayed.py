import pytest
from federation import Federation

from fedsys.act.delay import DeviceProfile
from fedsys.runtime.records import size_of
from strategies import FedAvgSNN, TopK
from strategies.delayed import Delayed
from strategies.metered import Metered

CLIENTS = {2: 0, 3: 1, 4: 2}
DEVICES = [DeviceProfile(bits_up_per_second=8e4, bits_down_per_second=8e5, forward_seconds=1)] * 3


def test_a_delay_follows_from_the_real_bytes_and_samples(tmp_path):
    federation = Federation(Delayed(TopK(), DEVICES, CLIENTS), tmp_path)
    first, metrics = federation.play(), federation.play()
    down = size_of(federation.messages[0]) / 1e5
    expected = [
        up / 1e4 + down + 3 * n for up, n in zip(federation.uploads, (8, 16, 32), strict=True)
    ]
    assert [metrics[f"modelled_device_delay/{n}"] for n in range(3)] == pytest.approx(expected)
    assert metrics["modelled_delay"] == pytest.approx(max(expected))
    assert metrics["modelled_total_delay"] == first["modelled_delay"] + metrics["modelled_delay"]


def test_a_device_over_d_max_sits_the_round_out(tmp_path):
    federation = Federation(Delayed(Metered(FedAvgSNN()), DEVICES, CLIENTS, d_max=60), tmp_path)
    metrics = federation.play()
    assert (metrics["late"], metrics["rejected"], metrics["samples"]) == (1, 0, 8 + 16)
    assert metrics["modelled_delay"] == 60
    assert metrics["bytes_up"] == sum(federation.uploads[:2])


def test_an_absurd_claim_of_work_is_dropped_and_does_not_count_as_delay(tmp_path):
    def boast(replies):
        replies[0].content["metrics"]["samples"] = 1e30
        return replies

    inner = FedAvgSNN()
    strategy = Delayed(inner, DEVICES, CLIENTS)
    strategy.max_samples = inner.max_samples = 32
    metrics = Federation(strategy, tmp_path).play(tamper=boast)
    assert (metrics["rejected"], metrics["modelled_delay"] < 100) == (1, True)
