import runpy
from types import SimpleNamespace

import pytest
import torch
from federation import answer, ask, grid_of
from flwr.app import ConfigRecord, Context, RecordDict
from runs import ROOT
from torch.testing import assert_close

from clients import compression_mod
from fedsys import InputError
from fedsys.aggregation import Median
from fedsys.flower.records import from_record, to_record
from strategies import ACT, TopK

EXAMPLE = ROOT / "examples" / "topk_app.py"


def test_top_k_trains_someone_elses_app_through_flowers_own_loop():
    example, context = runpy.run_path(str(EXAMPLE)), Context(1, 1, {}, RecordDict(), {})
    nodes = {node: Context(1, node, {}, RecordDict(), {}) for node in (2, 3, 4)}

    def deliver(messages, timeout):
        return [example["client_app"](m, nodes[m.metadata.dst_node_id]) for m in messages]

    example["server_app"](
        SimpleNamespace(get_node_ids=nodes.keys, send_and_receive=deliver), context
    )
    assert_close(torch.load("linear.pt")["weight"], torch.ones(1, 40), atol=0.05, rtol=0)


def test_the_docs_show_that_example():
    assert EXAMPLE.read_text("utf-8") in (ROOT / "docs" / "byzantine.md").read_text("utf-8")


def test_it_records_how_often_each_layer_is_kept():
    strategy, start = TopK(kappa=0.2), {"a": torch.zeros(8), "b": torch.zeros(2)}
    locals_ = [
        {"a": torch.arange(8.0), "b": torch.tensor([9.0, 0])},
        {"a": torch.arange(8.0), "b": torch.tensor([9.0, -9])},
    ]
    replies = [
        compression_mod(m, Context(1, 1, {}, RecordDict(), {}), lambda m, _, s=s: answer(m, s))
        for m, s in zip(ask(strategy, [2, 3], start), locals_, strict=True)
    ]
    _, metrics = strategy.aggregate_train(1, replies)
    assert (metrics["kept/a"], metrics["kept/b"]) == (1 / 16, 3 / 4)


def test_an_apps_own_config_is_left_to_it():
    own = {"algorithm": "mine", "attack": "none", "budget": 3, "codec": "h264"}
    strategy, start = ACT(TopK()), to_record({"a": torch.zeros(8)})
    message, _ = strategy.configure_train(1, start, ConfigRecord(own), grid_of([2, 3]))
    context = Context(1, 2, {}, RecordDict(), {})
    reply = compression_mod(message, context, lambda m, _: answer(m, {"a": torch.arange(8.0)}))
    assert own.items() <= dict(message.content["config"]).items()
    assert from_record(strategy.aggregate_train(1, [reply])[0])["a"].tolist() == [0] * 7 + [7]


def test_a_client_that_does_not_compress_is_told_how(caplog):
    strategy, start = TopK(), {"a": torch.zeros(8)}
    arrays, _ = strategy.aggregate_train(
        1, [answer(m, start) for m in ask(strategy, [2, 3], start)]
    )
    assert arrays is None
    assert "compression_mod" in caplog.text


def test_a_median_of_sparse_updates_is_refused():
    with pytest.raises(InputError, match="most of its result"):
        ask(TopK(aggregator=Median()), [2, 3, 4])
