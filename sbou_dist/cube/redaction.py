"""Removal of source lines and absolute paths from the messages that a store or a report holds."""

import os
import re
import sys
from contextlib import suppress
from functools import lru_cache

# The margin of a frame includes the bars of an exception group.
_FRAME = re.compile(r'(?P<margin>[ |]*)File ".*", line \d+(?P<rest>.*)')
_QUOTED_DIRECTORY = re.compile(r"""(['"])(?:/|[A-Za-z]:\\)(?:(?!\1).)*[/\\](?=(?:(?!\1).)*\1)""")
_DIRECTORY = re.compile(r"""(?:file://|(?<![\w./)\]~*<]))/(?:[^\s/'"`:,;<>]+/)+""")


def _remove_source_lines(text: str) -> str:
    lines, source_prefix = [], None
    for line in text.split("\n"):
        if frame := _FRAME.fullmatch(line):
            # numba ends the frame with a colon, and quotes unindented source up to a blank line.
            source_prefix = frame["margin"] + ("" if frame["rest"] == ":" else "  ")
        elif source_prefix is not None and line and line.startswith(source_prefix):
            continue
        else:
            source_prefix = None
        lines.append(line)
    return "\n".join(lines)


def _remove_directories(text: str) -> str:
    text = _QUOTED_DIRECTORY.sub(r"\1", text)
    # Without quotes, the end of a path that contains spaces is found only for known directories.
    directories = [*sys.path, os.path.expanduser("~")]  # noqa: PTH111  (never raises)
    with suppress(OSError):
        directories.append(os.getcwd())  # noqa: PTH109
    for directory in sorted(directories, key=len, reverse=True):
        if " " in directory and directory.startswith("/"):
            text = text.replace(directory, directory.replace(" ", "_"))
    return _DIRECTORY.sub("", text)


@lru_cache(maxsize=256)
def redact_message(text: str) -> str:
    """Drop the source lines of tracebacks, and shorten each absolute path to its last component."""
    return _remove_directories(_remove_source_lines(text))
