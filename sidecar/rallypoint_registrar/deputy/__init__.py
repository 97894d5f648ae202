"""The registrar's deputy in each shard's process. It speaks for the relayed pods whose home that shard is."""
