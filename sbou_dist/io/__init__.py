"""File parsing, atomic writes and escaping."""
