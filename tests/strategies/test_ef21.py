import torch
from federation import Loop
from torch.testing import assert_close

from fedsys.updates.replies import Reply
from strategies import EF21, TopK


def top(update):
    kept = update.abs().topk(round(0.1 * len(update))).indices
    return torch.zeros_like(update).index_copy(0, kept, update[kept])


def test_the_server_weighs_its_estimate_for_the_bytes_of_top_k(tmp_path):
    loop, estimate = Loop(EF21(decay=0.8), tmp_path / "a", momentum=0.9), 0
    for _ in range(3):
        sent = loop.play([2])["bytes_up"]
        model = loop.open.model
        update = model.flatten(loop.clients[2].model.state_dict()) - model.flat
        estimate = 0.8 * estimate + top(update - 0.8 * estimate)
        assert_close(loop.open.deltas[0], estimate)
    assert estimate.count_nonzero() > 0.15 * len(estimate)
    assert abs(sent / Loop(TopK(), tmp_path / "b").play([2])["bytes_up"] - 1) < 0.02


def test_the_two_ends_agree_again_after_a_lost_reply(tmp_path):
    loop, gaps = Loop(EF21(decay=0.5), tmp_path), []
    loop.play([2], tamper=lambda replies: {2: Reply({}, {}, 0, problem="lost")})
    for number in (2, 3, 4):
        loop.play([2])
        own = loop.clients[2].memory.recall(number + 1)["encoder/update/estimate"]
        gaps.append((own - loop.open.deltas[0]).norm())
    assert gaps[0] > 0
    assert_close(gaps[2], gaps[0] / 4)
