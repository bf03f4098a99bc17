"""The identity of user code: hashes of its source, and a digest of the data in its variables."""
