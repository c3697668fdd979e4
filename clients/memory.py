"""What a client remembers from round to round."""

from pathlib import Path

from safetensors.torch import load, save

from fedsys.updates import State
from fedsys.updates.checks import is_finite


class Memory:
    """Named tensors, in a folder that belongs to one client, in a file named after the round.

    Flower's `context.state` dies with its node, and Ray ships it with every message.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def recall(self, server_round: int) -> State:
        """What the client knew when `server_round` began, even if that round is being repeated."""
        earlier = self._rounds_before(server_round)
        return load(self._file(earlier[-1]).read_bytes()) if earlier else {}

    def keep(self, server_round: int, state: State) -> None:
        """A state that has turned NaN is not kept: it would spoil every later round too."""
        if not state or not all(map(is_finite, state.values())):
            return
        self.folder.mkdir(parents=True, exist_ok=True)
        partial = self.folder / "partial"
        partial.write_bytes(save({name: t.cpu().contiguous() for name, t in state.items()}))
        partial.replace(self._file(server_round))
        for old in self._rounds_before(server_round)[:-1]:
            self._file(old).unlink()

    def _file(self, server_round: int) -> Path:
        return self.folder / f"{server_round}.safetensors"

    def _rounds_before(self, server_round: int) -> list[int]:
        rounds = (int(path.stem) for path in self.folder.glob("*.safetensors"))
        return sorted(earlier for earlier in rounds if earlier < server_round)
