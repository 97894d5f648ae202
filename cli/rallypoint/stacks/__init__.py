"""`rallypoint stacks`: `source` fetches them through shard 0, and `view` lays them out."""
