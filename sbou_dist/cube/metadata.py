"""Writing of the root, the array metadata and the coordinates of a store."""

from collections.abc import Sequence
from typing import Any

import zarr
from zarr.storage import StorePath

from sbou_dist.cube import schema
from sbou_dist.cube.definition import Definition
from sbou_dist.cube.strict_json import encode_json
from sbou_dist.cube.verified_store import VerifiedStore
from sbou_dist.storage.keys import ROOT, ROOT_KEYS


def stage_metadata(
    files: VerifiedStore, definition: Definition, attributes: dict[str, Any], chunks: Sequence[int]
) -> None:
    """Add every file that `definition` and the root `attributes` imply to the open transaction."""
    coordinates = schema.build_coordinates(definition)
    arrays = schema.build_array_metadata(definition, coordinates, chunks)
    for name, metadata in arrays.items():
        files.stage_file(f"{name}/{ROOT}", encode_json(metadata))
    for name, (_, values) in coordinates.items():
        zarr.Array.from_dict(StorePath(files, name), dict(arrays[name]))[:] = values
    root = encode_json(schema.build_root_metadata(attributes, arrays))
    for key in ROOT_KEYS:
        files.stage_file(key, root)
