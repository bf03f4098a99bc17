"""Groups in the correlation of the innovations."""
