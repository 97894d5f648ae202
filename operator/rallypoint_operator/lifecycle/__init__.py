"""What to do next for a DistributedJob: a pure function of its spec, its status and what is observed.

A plan's status is written before its actions are taken, and a step that ends an attempt has no actions at
all. Only the Jobs of `status.attempt` are ever judged. So an operator that dies at any point carries on from
the status, and one failure counts once.
"""
