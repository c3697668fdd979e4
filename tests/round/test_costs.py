from dataclasses import replace

import pytest
from federation import Federation, Loop

from attacks.settings import MinMax
from clients import Training
from fedsys.flower.messages import count_sent_bytes
from fedsys.round.timing import Turnout
from strategies import STC, Attacked, FedAvgSNN, TopK


@pytest.mark.parametrize("strategy", [FedAvgSNN, TopK, STC])
def test_bytes_are_the_length_of_what_flower_would_send(tmp_path, strategy):
    ours, flowers = Loop(strategy(), tmp_path / "a"), Federation(strategy(), tmp_path / "b")
    flowers.state = ours.state
    for _ in range(2):
        metrics = ours.play()
        flowers.play()
        assert metrics["bytes_up"] == sum(flowers.uploads)
        assert metrics["bytes_down"] == sum(map(count_sent_bytes, flowers.messages))


def test_what_only_attackers_see_is_no_traffic(tmp_path):
    clean = Loop(TopK(), tmp_path / "a").play()
    attacked = Loop(Attacked(TopK(), MinMax(), {3}), tmp_path / "b")
    metrics = attacked.play()
    assert attacked.replies[2].uncompressed
    assert metrics["bytes_up"] == pytest.approx(clean["bytes_up"], rel=0.01)
    assert metrics["bytes_down"] == clean["bytes_down"]


def test_a_delay_follows_from_the_real_bytes_and_samples(tmp_path):
    loop = Loop(TopK(), tmp_path)
    first, metrics = loop.play(), loop.play()
    down = metrics["bytes_down"] / 3 / 1e5
    expected = [loop.replies[n].bytes / 1e4 + down + 3 * 2 ** (n + 1) for n in (2, 3, 4)]
    assert [metrics[f"modelled_device_delay/{n}"] for n in (2, 3, 4)] == pytest.approx(expected)
    assert metrics["modelled_delay"] == pytest.approx(max(expected))
    assert metrics["modelled_total_delay"] == first["modelled_delay"] + metrics["modelled_delay"]


def test_a_device_over_d_max_sits_the_round_out(tmp_path):
    loop = Loop(FedAvgSNN(), tmp_path, server={"turnout": Turnout(deadline=60)})
    metrics = loop.play()
    assert (metrics["late"], metrics["rejected"], metrics["samples"]) == (1, 0, 8 + 16)
    assert metrics["modelled_delay"] == 60
    assert metrics["bytes_up"] == loop.replies[2].bytes + loop.replies[3].bytes


@pytest.mark.parametrize("claim", ["samples", "passes"])
def test_an_absurd_claim_of_work_is_dropped_and_does_not_count_as_delay(tmp_path, claim):
    def boast(replies):
        return replies | {2: replace(replies[2], metrics=replies[2].metrics | {claim: 1e30})}

    metrics = Loop(FedAvgSNN(), tmp_path, server={"training": Training()}).play(tamper=boast)
    assert (metrics["rejected"], metrics["modelled_delay"] < 100) == (1, True)
