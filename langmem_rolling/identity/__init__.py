"""Who a run acts for, who speaks in it, and whose memory it may read."""
