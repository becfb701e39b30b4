"""Our own JSON Lines export, from which an import restores all of a memory."""
