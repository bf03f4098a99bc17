"""The SBOU model: block graph, drift matrix, Lévy noise and paths."""
