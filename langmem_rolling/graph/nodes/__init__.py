"""The graph's four nodes."""
