"""Table layout and rendering."""
