"""Many small records that the processes of a host share through the user's cache, without locks."""

import contextlib
import zlib
from typing import BinaryIO

from . import cache


class RecordCache:
    """Lines of text by key, in `files` files of about `file_bytes` at most.

    A record is appended in one write, with a checksum. So a crash, a full disk or another writer can lose a record but
    cannot change one. A file that is full starts again empty. Errors are ignored: the records can be made again.

    The records of one topic share a file, which is read when the topic changes. What was added since is not seen.
    """

    def __init__(self, name: str, files: int, file_bytes: int) -> None:
        self._folder = cache.location(name)
        self._files = files
        self._file_bytes = file_bytes
        self._topic: str | None = None
        self._lines: dict[bytes, bytes] = {}
        self._path = self._folder
        self._file: BinaryIO | None = None

    def get(self, topic: str, key: bytes) -> bytes | None:
        self._turn_to(topic)
        checksum, _, value = self._lines.get(key, b"").partition(b" ")
        return value if checksum == _checksum(key, value) else None

    def put(self, topic: str, key: bytes, value: bytes) -> None:
        """The key has no white space, and the value is one line."""
        self._turn_to(topic)
        self._lines[key] = line = b"%s %s" % (_checksum(key, value), value)
        with contextlib.suppress(OSError):
            if self._file is None:
                self._folder.mkdir(0o700, parents=True, exist_ok=True)
                self._file = self._path.open("ab", buffering=0)
            if self._file.tell() + len(line) > self._file_bytes:
                self._file.truncate(0)
            # The line break comes first, to end a record that another writer left unfinished.
            self._file.write(b"\n%s %s" % (key, line))

    def _close(self) -> None:
        file, self._file, self._topic = self._file, None, None
        if file:
            with contextlib.suppress(OSError):
                file.close()

    def _turn_to(self, topic: str) -> None:
        if topic != self._topic:
            self._close()
            self._topic, self._lines = topic, {}
            self._path = self._folder / str(zlib.crc32(topic.encode()) % self._files)
            with contextlib.suppress(OSError):
                self._lines = dict(line.partition(b" ")[::2] for line in self._path.read_bytes().split(b"\n"))


def _checksum(key: bytes, value: bytes) -> bytes:
    return b"%08x" % zlib.crc32(key + value)
