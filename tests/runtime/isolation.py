"""DDS seeks its peers on the network, so it runs only where there is nothing but loopback."""

import ctypes
import fcntl
import os
import socket
import struct
from contextlib import contextmanager
from functools import cache

NEW_NETWORK, SET_FLAGS, UP = 0x40000000, 0x8914, 1
OWN = "/proc/thread-self/ns/net"


def _call(name, *arguments):
    if getattr(ctypes.CDLL(None, use_errno=True), name)(*arguments):
        raise OSError(ctypes.get_errno(), f"{name}: {os.strerror(ctypes.get_errno())}")


@cache
def _namespace():
    """One for the whole process, since a DDS domain keeps its sockets. It leaves us inside."""
    _call("unshare", NEW_NETWORK)
    with socket.socket() as handle:
        fcntl.ioctl(handle, SET_FLAGS, struct.pack("16sh22x", b"lo", UP))
    return os.open(OWN, os.O_RDONLY)


@contextmanager
def isolated():
    """For this thread, and all that it starts. It needs Linux, and root or `unshare -rn`."""
    before = os.open(OWN, os.O_RDONLY)
    try:
        _call("setns", _namespace(), NEW_NETWORK)
        try:
            assert [name for _, name in socket.if_nameindex()] == ["lo"]
            yield
        finally:
            _call("setns", before, NEW_NETWORK)
    finally:
        os.close(before)
