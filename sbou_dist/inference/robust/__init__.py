"""Drift inference that stays valid when a panel departs from the Ornstein-Uhlenbeck model."""
