"""Records of a gang's children, as the operator's decisions take them."""

from rallypoint_operator.gang.observed import ShardSet

SHARD_SET = ShardSet(
    kind="StatefulSet",
    name="store",
    uid="set",
    component="shard",
    attempt=0,
    replicas=1,
    image="",
    tuned=False,
)
