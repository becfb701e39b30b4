"""The archive: how the lists that callers hand in become threads and branches."""
