"""One thread during one run: what is stored of it, and its open window."""
