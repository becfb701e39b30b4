"""The memory as a checkpointer, and the saver that keeps checkpoints in its database."""
