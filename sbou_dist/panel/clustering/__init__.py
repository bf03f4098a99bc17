"""Community detection in a panel."""
