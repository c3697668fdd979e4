"""The order that makes a model live on a device, and its answer. It needs no torch."""

import os
from pathlib import Path
from typing import Any

from flwr.app import ConfigRecord, Context, Error, Message, MessageType, RecordDict

from fedsys.errors import InputError
from fedsys.runtime.nodes.shelf import Shelf
from fedsys.runtime.patches import CLIENT_FAILED
from fedsys.system.files import expand_home

SWITCH = "switch"
"""The action of its query."""


def switch_message(node: int, model: str) -> Message:
    return _order(node, {"model": model})


def rollback_message(node: int, withdrawn: str) -> Message:
    """It names the model that the server takes to be live, so that a repeat does no more."""
    return _order(node, {"withdrawn": withdrawn})


def _order(node: int, order: dict[str, Any]) -> Message:
    return Message(RecordDict({SWITCH: ConfigRecord(order)}), node, f"{MessageType.QUERY}.{SWITCH}")


def switch(message: Message, context: Context) -> Message:
    shelf = open_shelf(context)
    order = message.content.config_records[SWITCH]
    try:
        if "model" in order:
            shelf.promote(str(order["model"]))
        elif order["withdrawn"] not in shelf.history.withdrawn - {shelf.live}:
            shelf.roll_back()
    except InputError as error:
        return Message(Error(CLIENT_FAILED, str(error)), reply_to=message)
    return live_message(shelf, to=message)


def live_message(shelf: Shelf, to: Message, withdrawn: bool = False) -> Message:
    about = ConfigRecord({"live": shelf.live, "withdrawn": withdrawn})
    return Message(RecordDict({SWITCH: about}), reply_to=to)


def read_live(reply: Message) -> tuple[str, bool]:
    """The device's live model, and whether the one that it was sent has been rolled back there."""
    about = reply.content.config_records.get(SWITCH, ConfigRecord())
    return str(about.get("live", ""))[:80], about.get("withdrawn") is True


def open_shelf(context: Context) -> Shelf:
    default = state_root(context) / "models"
    return Shelf(expand_home(str(context.node_config.get("model-path", default))))


def state_root(context: Context) -> Path:
    default = os.environ.get("XDG_STATE_HOME") or "~/.local/state"
    return expand_home(str(context.node_config.get("state-path", default))) / "fedsys"
