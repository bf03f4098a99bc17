"""The drift of a panel: its data, estimate, groups, test, diagnostics and summary."""
