"""Screening, seasonal adjustment and increments of a panel."""
