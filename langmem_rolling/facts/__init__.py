"""Facts: lasting statements about a user."""
