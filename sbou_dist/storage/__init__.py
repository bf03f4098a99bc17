"""Store locations on a file system or S3, and their single-writer locks."""
