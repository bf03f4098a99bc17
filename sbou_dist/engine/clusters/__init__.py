"""Remote workers: cluster configuration, job launchers, connection and version checks."""
