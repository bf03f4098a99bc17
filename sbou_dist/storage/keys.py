"""Store keys by which a location detects a store and its lock."""

STATUS = "status"
LOG = "log"
LOCK = f"{LOG}/lock"
ROOT = "zarr.json"
# Zarr readers do not look for nodes below an array, so they never see extra files in `status`.
ROOT_COPY = f"{STATUS}/root.json"
ROOT_KEYS = (ROOT, ROOT_COPY)
