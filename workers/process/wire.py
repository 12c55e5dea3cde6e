"""Frames the messages between a supervisor and an executor. `messages` defines what the supervisor can ask."""

import pickle
import socket
import struct
from dataclasses import dataclass
from typing import Any, Generic, Literal, TypeVar

T = TypeVar("T")

#: Written to an executor's output before each reply, so that the output can be told apart by request.
END_OF_OUTPUT = b"\0farm: end of request\0"

#: On a fork server's control socket, it comes before the spec of the worker that has adopted the server.
PRELOAD = b"="

#: What a case is doing: making its inputs, running on the backend, or being judged.
Stage = Literal["inputs", "backend", "judge"]

_LENGTH = struct.Struct("!I")


@dataclass
class Reply(Generic[T]):
    value: T
    #: Whether a case may have written to memory that later cases would use.
    may_be_corrupted: bool
    #: The end of what the executor printed while it worked on this. The supervisor fills it in.
    output: str = ""


def frame(message: object) -> bytes:
    # The other end may be an older Python.
    data = pickle.dumps(message, protocol=5)
    return _LENGTH.pack(len(data)) + data


def unframe(buffer: bytearray) -> list[Any]:
    """Takes the complete messages off the front of `buffer`."""
    messages, start = [], 0
    while (body := start + _LENGTH.size) <= len(buffer):
        end = body + _LENGTH.unpack_from(buffer, start)[0]
        if end > len(buffer):
            break
        messages.append(pickle.loads(buffer[body:end]))
        start = end
    del buffer[:start]
    return messages


def receive(connection: socket.socket) -> Any:
    """Waits for exactly one message. Raises EOFError if the other end has gone."""

    def exactly(count: int) -> bytes:
        data = b""
        while len(data) < count:
            if not (more := connection.recv(count - len(data))):
                raise EOFError
            data += more
        return data

    return pickle.loads(exactly(_LENGTH.unpack(exactly(_LENGTH.size))[0]))
