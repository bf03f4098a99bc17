"""Studies, which define one replication, and the loading and hashing of user code."""
