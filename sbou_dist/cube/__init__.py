"""The Zarr result cube: definition, schema, reader, writer and merging."""
