"""Decodes text files as editors save them: UTF-8 or UTF-16, with any line endings."""

import json
import re


def decode_text(data: bytes, errors: str = "replace") -> str:
    """The text, without a byte order mark, and with a line feed at the end of each line."""
    return re.sub("\r+\n?", "\n", data.decode(json.detect_encoding(data), errors))
