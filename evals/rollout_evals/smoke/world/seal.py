"""Having the kernel refuse every connection, for code that does not use Python's sockets."""

import ctypes
import errno
import os
import platform
import socket
import struct
import sys

# The architecture as seccomp names it, and the numbers of socket() and connect().
_MACHINES = {"x86_64": (0xC000003E, 41, 42), "aarch64": (0xC00000B7, 198, 203)}
_IO_URING_SETUP = 425
_LOAD, _AND, _IF_EQUAL, _RETURN = 0x20, 0x54, 0x15, 0x06
_NUMBER, _ARCHITECTURE, _SECOND_ARGUMENT = 0, 4, 24
_ALLOW, _REFUSE = 0x7FFF0000, 0x00050000 | errno.ENETUNREACH
_SET_NO_NEW_PRIVS, _SET_SECCOMP, _MODE_FILTER = 38, 22, 2
_MACOS_PROFILE = b"(version 1)(allow default)(deny network-outbound)"


def seal() -> None:
    """For good, and for every child. It needs no privilege. Exits where it cannot be done."""
    system = f"{sys.platform} on {platform.machine()}"
    if platform.system() == "Darwin":
        failed = _libc().sandbox_init(_MACOS_PROFILE, 0, ctypes.byref(ctypes.c_char_p()))
    elif platform.system() == "Linux" and platform.machine() in _MACHINES:
        failed = _filter_calls(*_MACHINES[platform.machine()])
    else:
        sys.exit(f"agents cannot be kept off the network under {system}")
    if failed:
        cause = os.strerror(ctypes.get_errno())
        sys.exit(f"agents cannot be kept off the network under {system}: {cause}")


def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None, use_errno=True)


def _filter_calls(architecture: int, socket_call: int, connect_call: int) -> bool:
    # Each row is an operation, the rows to skip if true and if false, and its operand.
    rows = [
        (_LOAD, 0, 0, _ARCHITECTURE),
        (_IF_EQUAL, 0, 8, architecture),
        (_LOAD, 0, 0, _NUMBER),
        (_IF_EQUAL, 6, 0, connect_call),
        (_IF_EQUAL, 5, 0, _IO_URING_SETUP),
        (_IF_EQUAL, 0, 3, socket_call),
        # Any socket but a stream can send without connecting.
        (_LOAD, 0, 0, _SECOND_ARGUMENT),
        (_AND, 0, 0, 0xF),
        (_IF_EQUAL, 0, 1, socket.SOCK_STREAM),
        (_RETURN, 0, 0, _ALLOW),
        (_RETURN, 0, 0, _REFUSE),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *row) for row in rows))
    program = struct.pack("HP", len(rows), ctypes.addressof(code))
    prctl, word = _libc().prctl, ctypes.c_ulong
    return bool(
        prctl(_SET_NO_NEW_PRIVS, word(1), word(0), word(0), word(0))
        or prctl(_SET_SECCOMP, word(_MODE_FILTER), program, word(0), word(0))
    )
