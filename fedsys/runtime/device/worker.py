"""The process that answers a device's messages, with the app from the run's bundle."""

import signal
import sys
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection

from fedsys.runtime.patches.supernode import load_client_app
from fedsys.runtime.signatures import CAP

INSTALLED = "fedsys.app.client:app"


def serve(pipe: Connection, capped: bool) -> None:
    """Until the SuperNode closes the pipe, or dies."""
    app = None
    while True:
        bundle, message, context = pipe.recv()
        try:
            app = app or load_client_app(bundle, context, INSTALLED if capped else None)
            pipe.send((app(message, context), context))
        except Exception as error:  # whatever the app raises is its reply
            traceback.print_exc()
            pipe.send(f"{type(error).__name__}: {error}")


def forget_installed_fedsys() -> None:
    """The bundle has a fedsys of its own, which may be older or newer than this one."""
    for name in [name for name in sys.modules if name.partition(".")[0] == "fedsys"]:
        del sys.modules[name]


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the SuperNode, which ends us
    if not (capped := CAP.exists()):
        forget_installed_fedsys()
    with suppress(EOFError, ConnectionError):
        serve(Connection(int(sys.argv[1])), capped)
