"""The public functions; each command calls one of them."""
