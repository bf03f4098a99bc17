"""Quadratic-variation PCA of a panel of curves."""
