from importlib.metadata import version

import pytest
import torch

from fedsys.spiking.kernels import fused, winograd


def test_it_finds_this_machine_sound(cli):
    code, out, _ = cli("doctor")
    assert code == 0
    assert f"torch {version('torch')}" in out
    assert "agree with plain torch" in out
    assert all(topic in out for topic in ("Cores", "Memory", "GPU", "Precision"))


def leakier(monkeypatch):
    forward = fused.forward

    def wrong(x, shortcut, tables, firing, for_backward):
        leaky = firing._replace(neuron=firing.neuron._replace(leak=0.89))
        return forward(x, shortcut, tables, leaky, for_backward)

    monkeypatch.setattr(fused, "forward", wrong)


def without_a_correction(monkeypatch):
    monkeypatch.setattr(fused.kernels, "subtract_line", lambda *args: None)


def not_a_number(monkeypatch):
    monkeypatch.setattr(winograd, "convolve", lambda x, u, out, *_: out.fill(torch.nan))


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (leakier, "fused CPU kernels give wrong spikes"),
        (without_a_correction, "fused CPU kernels give wrong input gradients"),
        (not_a_number, "our convolutions give wrong"),
    ],
)
def test_it_fails_with_the_cause_when_a_kernel_is_wrong(cli, monkeypatch, spoil, cause):
    spoil(monkeypatch)
    code, out, err = cli("doctor")
    assert (code, cause in err, "model.fused=false" in out) == (1, True, True)


def test_version(cli):
    assert cli("--version")[:2] == (0, f"fedsys {version('fedsys')}\n")
