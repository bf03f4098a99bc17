"""JSON as RFC 8259 defines it, which has no literal for a non-finite number."""

import json
import math
from typing import Any

_FLOAT_TAG = "$float"  # No parameter or metric can have this name.


def _tag_non_finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _tag_non_finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_tag_non_finite, value))
    if isinstance(value, float) and not math.isfinite(value):
        return {_FLOAT_TAG: json.dumps(value)}
    return value


def _untag_non_finite(mapping: dict[str, Any]) -> Any:
    return float(mapping[_FLOAT_TAG]) if mapping.keys() == {_FLOAT_TAG} else mapping


def encode_json(content: Any) -> bytes:
    """Serialize `content`, with infinity as ``{"$float": "Infinity"}``."""
    try:
        return json.dumps(content, allow_nan=False).encode()
    except ValueError:
        return json.dumps(_tag_non_finite(content), allow_nan=False).encode()


def decode_json(content: bytes) -> Any:
    """Invert `encode_json`. The bare ``Infinity`` of format 1 is accepted too."""
    return json.loads(content, object_hook=_untag_non_finite)
