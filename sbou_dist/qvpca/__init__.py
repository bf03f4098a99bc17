"""Quadratic-variation PCA and its example processes."""
