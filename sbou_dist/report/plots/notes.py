"""Output of a figure's notes outside its image: to the log, or to a text or LaTeX file."""

import logging
import os
import re
from collections.abc import Sequence
from pathlib import Path

from sbou_dist.errors import InputError
from sbou_dist.io.atomic_write import write_text
from sbou_dist.io.escaping import escape_latex, escape_markdown, strip_control_characters
from sbou_dist.messages import format_option

_ESCAPES = {".txt": strip_control_characters, ".md": escape_markdown, ".tex": escape_latex}
_FIGURE_TEMPLATE = r"""%% Needs \usepackage{graphicx}
\begin{figure}[htbp]
\centering
\includegraphics[width=\linewidth]{%s}
\caption{%s}%s
\end{figure}
"""

type OptionalPath = str | Path | None


def _format_image_path(image: str | Path, path: str | Path) -> str:
    return Path(os.path.relpath(image, Path(path).parent)).as_posix()


def check_notes_path(path: OptionalPath, image: OptionalPath, label: str | None) -> None:
    option, suffix = format_option("notes_out"), Path(path or "").suffix.lower()
    if path is not None and suffix not in _ESCAPES:
        raise InputError(f"{option} must end in one of {', '.join(_ESCAPES)}; got {str(path)!r}")
    if path is None or suffix != ".tex":
        if label:
            raise InputError(f"{format_option('label')} requires a .tex file as {option}")
    elif image is None or Path(image).suffix.lower() == ".svg":
        raise InputError(f"a .tex file as {option} requires a .pdf or .png {format_option('out')}")
    elif re.search(r"[\\{}%#\n]", _format_image_path(image, path)):
        raise InputError(f"LaTeX cannot include {image}: choose a name without \\ {{ }} % and #")


def log_notes(notes: Sequence[str]) -> None:
    logging.getLogger(__name__).warning(strip_control_characters(" ".join(notes)))


def write_notes(
    notes: Sequence[str], path: str | Path, image: OptionalPath, label: str | None
) -> None:
    suffix = Path(path).suffix.lower()
    text = _ESCAPES[suffix](" ".join(notes))
    if suffix == ".tex" and image is not None:
        label_command = rf"\label{{{label}}}" if label else ""
        text = _FIGURE_TEMPLATE % (_format_image_path(image, path), text, label_command)
    write_text(text.rstrip() + "\n", path)
