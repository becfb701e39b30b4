"""The operations of `store()`: checking a batch, reading and writing."""
