"""The driver: work queue, scheduling loop, early stopping and cost estimation."""
