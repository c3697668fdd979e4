import random

import pytest
import torch
from federation import Loop
from runs import TINY, TINY_CNN, model_bytes, read_metrics

import fedsys
from fedsys.experiment import serving
from fedsys.parts.layout import Layout
from fedsys.round.delay import HOUR, DeviceProfile
from fedsys.round.timing import Buffered, Synchronous, Timing, Turnout
from strategies import FedAvgSNN

FLEET = TINY_CNN | {"partition.clients": 8, "delay.spread": 10, "rounds": 6, "eval.every": 6}
BUFFERED = FLEET | {"timing.name": "buffered", "timing.buffer": 3}


def run(settings, **options):
    return fedsys.run("quickstart", settings, engine="inprocess", **options)


def race(folder, seconds, timing, devices=(), **server):
    """Clients 2, 3 and so on, whose jobs take so many seconds."""
    own = [DeviceProfile(1e30, 1e30, each / 24, **dict(devices)) for each in (1, 1, *seconds)]
    server |= {"timing": timing, "devices": own}
    return Loop(FedAvgSNN(), folder, [8] * len(seconds), server)


def play(loop):
    clock = loop.play()["modelled_total_delay"]
    return round(clock, 6), {update.client: update.staleness for update in loop.open.updates}


def test_the_clock_keeps_to_a_schedule_worked_out_by_hand(tmp_path):
    loop = race(tmp_path, (2, 3, 10), Buffered(buffer=2))
    assert [play(loop) for _ in range(6)] == [
        (3, {2: 0, 3: 0}),
        (6, {2: 0, 3: 0}),
        (9, {2: 0, 3: 0}),
        (11, {2: 0, 4: 3}),  # 4 ends at 10 and 2 at 11, while 3 needs until 12
        (13, {2: 0, 3: 1}),
        (16, {2: 0, 3: 0}),
    ]


def test_a_buffer_of_one_steps_at_each_arrival(tmp_path):
    loop = race(tmp_path, (2, 5), Buffered(buffer=1))
    assert [play(loop) for _ in range(4)] == [(2, {2: 0}), (4, {2: 0}), (5, {3: 2}), (6, {2: 1})]


def test_a_stale_update_counts_for_less_and_is_measured_from_its_own_start(tmp_path):
    loop = race(tmp_path, (2, 5), Buffered(buffer=1))
    start = Layout(loop.server_state.model)
    loop.play()
    change = start.flatten(loop.replies[3].arrays) - start.flat
    loop.play()
    before = start.flatten(loop.server_state.model)
    metrics = loop.play()
    torch.testing.assert_close(start.flatten(loop.server_state.model), before + change / 3**0.5)
    assert (metrics["staleness"], metrics["model_share/3"]) == (2, pytest.approx(3**-0.5))


def test_the_fastest_client_has_one_place_in_a_buffer(tmp_path):
    loop = race(tmp_path, (1e-6, 5, 7), Buffered(buffer=2))
    assert [sorted(play(loop)[1]) for _ in range(3)] == [[2, 3], [2, 4], [2, 3]]


def test_overdrawing_drops_the_slowest(tmp_path):
    loop = race(tmp_path, (9, 2, 4, 3), Synchronous(overdraw=2), turnout=Turnout(fraction=0.5))
    assert [play(loop) for _ in range(2)] == [(3, {3: 0, 5: 0}), (6, {3: 0, 5: 0})]
    metrics = loop.open.metrics
    assert (metrics["late"], metrics["bytes_down"]) == (2, 2 * metrics["bytes_up"])


def test_a_timing_may_step_by_the_clock(tmp_path):
    class Ticking(Timing):
        name: str = "ticking"
        keeps_late = True

        def count_awaited(self, cohort):
            return cohort

        def limit_wait(self):
            return 4

    loop = race(tmp_path, (3, 7, 50), Ticking())
    assert [play(loop) for _ in range(2)] == [(4, {2: 0}), (8, {2: 0, 3: 1})]


def test_a_job_is_lost_as_its_device_goes_offline_and_the_server_waits_for_the_morning(tmp_path):
    night = {"offline_from": 5, "offline_seconds": 8 * HOUR}
    loop = race(tmp_path, (2, 3), Synchronous(), night)
    assert [play(loop) for _ in range(3)] == [
        (3, {2: 0, 3: 0}),
        (5, {2: 0}),
        (5 + 8 * HOUR + 3, {2: 0, 3: 0}),
    ]


def test_devices_drop_out_at_their_rate_and_the_run_goes_on():
    rows = read_metrics(run(FLEET | {"delay.dropout": 0.8, "rounds": 15, "eval.every": 15}))
    assert 0.7 < sum(row.get("dropped_out", 0) for row in rows) / (8 * 15) < 0.9
    assert all(row["samples"] == 24 * (8 - row.get("dropped_out", 0)) for row in rows)


@pytest.mark.parametrize("more", [{}, {"strategy.name": "stc", "aggregator.name": "krum"}], ids=str)
def test_a_buffer_as_large_as_the_cohort_gives_the_synchronous_model(more):
    same = FLEET | {"strategy.fraction": 0.625, "rounds": 3} | more
    buffered = run(same | {"timing.name": "buffered", "timing.buffer": 5})
    assert model_bytes(buffered) == model_bytes(run(same))


@pytest.mark.parametrize(
    "more",
    [
        {"strategy.name": "ef21", "downlink.name": "topk", "delay.dropout": 0.2},
        {"strategy.name": "stc", "algorithm.name": "scaffold", "train.momentum": 0},
        {"strategy.name": "topk", "attack.name": "minmax", "act.enabled": True},
    ],
    ids=str,
)
def test_stopped_at_random_moments_it_resumes_to_the_same_bytes(monkeypatch, more):
    settings = BUFFERED | {"checkpoint.every": 2} | more
    whole = run(settings | {"workers": 2})
    play_round, rng = serving.play_round, random.Random(0)

    def play_or_stop(*arguments):
        played = play_round(*arguments)
        if rng.random() < 0.35:
            raise KeyboardInterrupt
        return played

    monkeypatch.setattr(serving, "play_round", play_or_stop)
    for stops in range(30):  # noqa: B007
        try:
            run(settings, out="run", resume=True)
            break
        except KeyboardInterrupt:
            pass
    assert stops >= 2
    assert model_bytes("run") == model_bytes(whole)
    ours, theirs = (read_metrics(folder) for folder in ("run", whole))
    for name in ("modelled_total_delay", "bytes_up", "bytes_down", "staleness"):
        assert [row[name] for row in ours] == [row[name] for row in theirs]
    assert max(row["staleness"] for row in ours) > 0


def test_a_rule_assumes_all_the_attackers_that_can_crowd_into_a_buffer():
    settings = BUFFERED | {"partition.clients": 12, "timing.buffer": 7, "attack.name": "ipm"}
    rows = read_metrics(run(settings | {"aggregator.name": "multi-krum", "attack.epsilon": 100}))
    assert {(row["attackers"] > 7 // 4, row["selected_attackers"]) for row in rows} == {(True, 0)}


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        (BUFFERED | {"aggregator.name": "median"}, "they hold 67% of a step's updates"),
        (BUFFERED | {"timing.buffer": 9}, "waits for 9 updates, and only 8"),
        (BUFFERED | {"privacy.secure_sum": True}, "timing.name=buffered steps before all"),
        (BUFFERED | {"privacy.level": "client", "privacy.epsilon": 8}, "cover timing.name"),
        (BUFFERED | {"deploy.min_replies": 4}, "over the updates that a step waits for"),
        (FLEET | {"timing.overdraw": 1.3}, "Lower strategy.fraction"),
        (FLEET | {"train.min_steps": 1}, "needs a network of fedsys's spiking layers"),
        (FLEET | {"strategy.name": "stc", "downlink.name": "topk"}, "in its own way"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_work_is_refused_by_name(settings, cause):
    with pytest.raises(fedsys.InputError, match=cause):
        run(settings)


@pytest.mark.parametrize("norm", ["bntt", "tdbn"])
def test_slow_devices_take_fewer_time_steps_and_are_charged_for_those(norm):
    settings = TINY | {"model.steps": 8, "model.norm": norm, "delay.uplink_hz": 1e15}
    settings |= {"delay.cpu_hz": [1e4, 2e4, 3e4, 9e4], "delay.noise_dbm_per_hz": -300}
    whole, fewer = (read_metrics(run(settings | more))[-1] for more in ({}, {"train.min_steps": 2}))
    names = [f"modelled_device_delay/{client}" for client in range(4)]
    assert [8 * fewer[name] / whole[name] for name in names] == pytest.approx([2, 4, 6, 8], 1e-3)


def test_updates_that_are_too_few_for_the_rule_wait_for_others():
    settings = BUFFERED | {"aggregator.name": "median", "strategy.fraction": 0.375, "rounds": 12}
    rows = read_metrics(run(settings | {"delay.dropout": 0.3, "eval.every": 12}))
    assert {row["samples"] for row in rows} == {0, 3 * 24}
    assert max(row.get("staleness", 0) for row in rows) > 0


def test_a_job_from_before_the_attack_is_no_attackers():
    late = {"attack.name": "sign-flip", "attack.from_round": 2, "attack.fraction": 1, "rounds": 2}
    rows = read_metrics(run(BUFFERED | late | {"delay.spread": 1.01}))
    assert (rows[1]["staleness"], rows[1]["attackers"]) == (1, 0)
