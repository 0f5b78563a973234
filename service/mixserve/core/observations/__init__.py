"""From the caller's data to the shards that a pass reads."""
