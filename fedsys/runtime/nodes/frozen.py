"""How a node comes by the weights that do not travel.

It builds the network itself, and so has the server's frozen weights as a rule. It has not if they
came from `model.init` or `initialise`, or from another file or processor. So the server's messages
carry their checksum, and a node that cannot match it says so, is sent them once, and keeps them.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import get_args

from flwr.app import ConfigRecord, Message, RecordDict

from fedsys.errors import InputError
from fedsys.experiment.workspace import Workspace
from fedsys.flower.messages import CONFIG
from fedsys.flower.records import from_record, to_record
from fedsys.parts.layout import Role, Sharing
from fedsys.parts.state import State
from fedsys.runs.folder import load_tensors, save_tensors
from fedsys.tasks.base import derive_task

ROLES, CHECKSUM, FROZEN, LACKING = "roles", "frozen-checksum", "frozen", "lacks-frozen"
ROLE_OF: dict[str, Role] = dict(zip("wsftp", get_args(Role), strict=True))
"""In a message each tensor's role is one letter, as the node knows their names."""
LETTER_OF = {role: letter for letter, role in ROLE_OF.items()}
Ask = Callable[[list[Message]], dict[int, Message]]
"""Sends messages, and gives each node's answer."""


# On the server.


def ask_with(sharing: Sharing, ask: Ask, messages: list[Message]) -> dict[int, Message]:
    """For messages that carry a model. A node that lacks the frozen weights is asked again."""
    if not sharing.roles:
        return ask(messages)
    letters = "".join(LETTER_OF[role] for role in sharing.roles.values())
    for message in messages:
        message.content.config_records[CONFIG].update({ROLES: letters, CHECKSUM: sharing.checksum})
    # Sending changes a message, and Flower takes none twice.
    asked = {m.metadata.dst_node_id: (m.content, m.metadata.message_type) for m in messages}
    answers = ask(messages)
    if nodes := [node for node, m in answers.items() if m.has_content() and LACKING in m.content]:
        record = to_record(sharing.frozen)
        again = [
            Message(RecordDict({**asked[n][0], FROZEN: record}), n, asked[n][1]) for n in nodes
        ]
        answers |= ask(again)
    return answers


# On a node.


def adopt(message: Message, workspace: Workspace, folder: Path | None) -> bool:
    """Give the workspace the server's sharing, if it can. A real device keeps it in `folder`."""
    config = message.content.config_records[CONFIG]
    roles = [ROLE_OF[letter] for letter in str(config.get(ROLES, ""))]
    wanted = config.get(CHECKSUM, 0)
    known = list(workspace.sharing.roles.values()), workspace.sharing.checksum
    if known == (roles, wanted) and (roles or workspace.experiment.has_global_model):
        return True
    own = workspace.network().train().state_dict()
    if roles and len(roles) != len(own):
        raise InputError("This node builds another network than the server. Update its module.")
    experiment = workspace.experiment
    if not experiment.has_global_model:  # no server can have it send what is to stay at home
        task = derive_task(workspace.dataset)
        signed = experiment.roles(task).values()
        if [role == "personal" for role in signed] != [role == "personal" for role in roles]:
            raise InputError("The server asks for weights that personal.weights keeps here.")
    file = folder and folder / f"{FROZEN}.safetensors"
    for state in _candidates(message, own, file):
        sharing = Sharing.of(dict(zip(own, roles, strict=False)), own | state)
        if sharing.checksum == wanted:
            workspace.sharing = sharing
            return True
    return False


def lacking(to: Message) -> Message:
    return Message(RecordDict({LACKING: ConfigRecord()}), reply_to=to)


def _candidates(message: Message, own: State, file: Path | None) -> Iterator[State]:
    if FROZEN in message.content:
        sent = from_record(message.content.array_records[FROZEN])
        if file:
            file.parent.mkdir(parents=True, exist_ok=True)
            save_tensors(file, sent, FROZEN, {})
        yield sent
    yield own
    if file:
        with suppress(InputError):  # it is missing or damaged, and will be sent again
            yield load_tensors(file, FROZEN)[0]
