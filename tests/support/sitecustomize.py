"""Refuses, and notes, any Python network call that would leave this machine.

The tests put this folder on PYTHONPATH, so it loads in every process that they start.
"""

import ipaddress
import os
import socket
import sys
from pathlib import Path

LOCAL_NAMES = {None, "", "localhost", socket.gethostname()}


def is_local(host):
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host in LOCAL_NAMES
    return address.is_loopback or address.is_unspecified


def guard(event, args):
    if event in ("socket.connect", "socket.sendto") and isinstance(args[1], tuple):
        host = args[1][0]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = args[0]
    else:
        return
    if not is_local(host):
        with Path(os.environ["FEDSYS_TEST_CALLS_OUT"]).open("a") as notes:
            print(host, sys.argv[0], file=notes)
        raise OSError(f"tests may not reach {host}")


sys.addaudithook(guard)
