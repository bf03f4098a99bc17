"""The sbou command: arguments in, text out."""
