"""What providers' models, limits and errors look like."""
