"""The spec of a DistributedJob. The CRD, the field reference and `rallypoint render` all come from here.

Rules that span several fields are in rules.py.
"""

from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from rallypoint_contracts import restart_policy
from rallypoint_contracts.status import Cause, RestartCause
from rallypoint_operator.names import WORKER, Json
from rallypoint_operator.spec import pod_types

if TYPE_CHECKING:
    PodTemplate = Json
    Resources = Json
    Affinity = Json
    Toleration = Json
    Size = int | str
    FailureReason = str
else:
    PodTemplate = pod_types.pod_type("PodTemplateSpec")
    Resources = pod_types.pod_type("ResourceRequirements")
    Affinity = pod_types.pod_type("Affinity")
    Toleration = pod_types.pod_type("Toleration")
    Size = pod_types.Size
    FailureReason = Literal[*map(str, [*RestartCause, Cause.OOM_KILLED, Cause.CRASHED])]

MAX_ROLES = 8
MAX_NODES = 100_000
MAX_RULES = 20
MAX_INT32 = 2**31 - 1
DNS_LABEL = "^[a-z]([-a-z0-9]*[a-z0-9])?$"

Tuning = Literal["Auto", "Required", "Off"]
Transport = Literal["shm", "uv", "ibv"]
Channel = Literal["basic", "cma", "mpt_uv", "cuda_basic", "cuda_xth", "cuda_ipc", "cuda_gdr"]
Nodes = Annotated[int, Field(ge=1, le=MAX_NODES)]
Processes = Annotated[int, Field(ge=1, le=1024)]
Seconds = Annotated[int, Field(ge=1, le=MAX_INT32)]
ExitCode = Annotated[int, Field(ge=1, le=255)]
ExceptionName = Annotated[str, Field(max_length=200, pattern=r"^[A-Za-z_][A-Za-z0-9_.]*$")]
ContainerNames = Annotated[
    list[Annotated[str, Field(max_length=63)]], Field(min_length=1, max_length=pod_types.MAX_CONTAINERS)
]


class Model(BaseModel):
    model_config = ConfigDict(
        alias_generator=to_camel, extra="forbid", strict=True, frozen=True, use_attribute_docstrings=True
    )


class RoleSpec(Model):
    name: str = Field(pattern=DNS_LABEL, max_length=24)
    """The role's name, which its pods carry in their names and in the label rallypoint.dev/role."""
    nodes: Nodes
    """The number of pods in this role."""
    procs_per_node: Processes = 1
    """The number of ranks in each pod of this role."""
    template: PodTemplate
    """The pod template of this role, under the same rules as spec.template."""
    worker_containers: ContainerNames | None = None
    """The containers of this role's template that run ranks. Defaults to the first."""

    @property
    def worker_names(self) -> list[str]:
        return self.worker_containers or [self.template["spec"]["containers"][0]["name"]]


class Storage(Model):
    size: Size
    """The size of each shard's volume, such as 1Gi."""
    storage_class_name: str | None = None
    """The StorageClass of the volumes. Defaults to the cluster's default class."""


class Store(Model):
    shards: int | None = Field(default=None, ge=1, le=64)
    """The number of shards. The default grows with the number of ranks."""
    relays: bool | None = None
    """Whether each worker pod links to one relay, which merges its requests with those of other pods, and not
    to every shard. By default it does with 4 shards or more and, if the size is known, 64 pods for each."""
    backlog: int = Field(default=65535, ge=128, le=MAX_INT32)
    """The listen backlog that each shard asks for. StoreTuned reports what the kernel granted."""
    tuning: Tuning = "Auto"
    """Whether shard pods set the unsafe sysctls that a large backlog needs. Auto falls back where the cluster
    refuses them, Required fails the job there, and Off never asks. In YAML, write "Off" in quotes."""
    storage: Storage | None = None
    """Gives each shard a PersistentVolumeClaim, so that its data outlives its pod. The claims are deleted
    with the shards. Without it, data lives in an emptyDir."""
    disruption_budget: bool | None = None
    """Gives the shards a PodDisruptionBudget, which blocks a drain of their nodes until the job ends or, with
    storage, lets one shard move at a time. By default there is none, and a drain goes through."""
    resources: Resources | None = None
    """The requests and limits of each shard. The default grows with the number of ranks."""
    node_selector: dict[str, str] | None = None
    """The node selector of the shard pods."""
    tolerations: list[Toleration] | None = None
    """The tolerations of the shard pods."""
    affinity: Affinity | None = None
    """The affinity of the shard pods. They prefer different nodes in any case."""


class SidecarSpec(Model):
    resources: Resources | None = None
    """The requests and limits of the sidecar in each worker pod, in place of the defaults."""


class RpcSpec(Model):
    transports: list[Transport] | None = Field(default=None, min_length=1, max_length=3)
    """TensorPipe's transports, where the program chooses none. With several pods, the last must be uv or
    ibv."""
    channels: list[Channel] | None = Field(default=None, min_length=1, max_length=7)
    """TensorPipe's channels, where the program chooses none."""
    max_concurrent_dials: int | None = Field(default=None, ge=1, le=MAX_INT32)
    """How many ranks may make their first connection to one RPC listener at a time. Defaults to 16."""


class FailureRuleSpec(Model):
    name: str | None = Field(default=None, pattern="^[A-Za-z]([-A-Za-z0-9_]*[A-Za-z0-9])?$", max_length=63)
    """What the status calls this rule."""
    action: Literal["FailJob", "Restart", "RestartAndIgnoreMaxRestarts"]
    """What follows a failure that matches every list which the rule gives. A rule with no list matches any
    failure but a Disruption."""
    on_exit_codes: list[ExitCode] | None = Field(default=None, min_length=1, max_length=255)
    """The first failure's exit code is one of these. Signal N counts as 128 + N."""
    on_reasons: list[FailureReason] | None = Field(default=None, min_length=1, max_length=16)
    """The restart's cause, or the first failure's reason, is one of these."""
    on_exceptions: list[ExceptionName] | None = Field(default=None, min_length=1, max_length=32)
    """The first failure is an exception of one of these types, such as ValueError. Its module is ignored, and
    base classes do not match."""


class FailurePolicySpec(Model):
    rules: list[FailureRuleSpec] | None = Field(default=None, max_length=MAX_RULES)
    """The first rule that matches an attempt's first failure decides. If none does, the job restarts."""
    backoff_seconds: int = Field(default=0, ge=0, le=MAX_INT32)
    """The wait before a restart. It doubles with each further failure."""
    max_backoff_seconds: Seconds = restart_policy.MAX_BACKOFF_SECONDS
    """The longest that this wait grows."""
    reset_after_seconds: Seconds | None = None
    """An attempt that ran this long after init clears the count of restarts and the back-off. By default
    nothing does."""
    same_failure_limit: int | None = Field(default=None, ge=2, le=MAX_INT32)
    """Fails the job when the same error ends this many attempts in a row, whatever restarts are left."""


class JobSpec(Model):
    """What to run. Give either nodes and template, or roles."""

    nodes: Nodes | None = None
    """The number of worker pods."""
    procs_per_node: Processes | None = None
    """The number of ranks in each pod. Defaults to 1. Above 1, the command must start them, as torchrun
    does."""
    template: PodTemplate | None = None
    """An ordinary pod template (kubectl explain job.spec.template). Every container needs an image. Leave out
    restartPolicy, hostname and subdomain: the operator sets them."""
    worker_containers: ContainerNames | None = None
    """The containers of the template that run ranks, and so get the variables and the hook. Defaults to the
    first. Other containers are left as they are."""
    roles: list[RoleSpec] | None = Field(default=None, min_length=1, max_length=MAX_ROLES)
    """Groups of pods with different templates, such as a parameter server and its trainers. They form one
    world, ranked in this order."""
    max_restarts: int = Field(default=3, ge=0, le=MAX_INT32)
    """How often all workers restart after a failure before the job fails. Preemption, eviction and suspension
    do not count."""
    restart_strategy: Literal["Recreate", "InPlace"] = "Recreate"
    """Recreate makes new pods for each attempt. InPlace starts the command again in the same pods, and
    replaces only those that are lost."""
    spares: int = Field(default=0, ge=0, le=MAX_NODES)
    """How many more pods stand idle, to take the ranks of a lost pod at once. Needs InPlace."""
    min_nodes: Nodes | None = None
    """With no spare left, the job goes on with as few pods as this. Defaults to nodes. Needs InPlace."""
    failure_policy: FailurePolicySpec | None = None
    """Which failures are worth a restart, and how soon."""
    stall_timeout_seconds: Seconds | None = None
    """How long the ranks may make no progress after init before the attempt fails. By default a stall is
    reported and never ended. Needs connect: Hook."""
    start_deadline_seconds: Seconds = 1800
    """How long a pod that has its node may fail to start, as with a bad image, before the job
    fails. Waiting for capacity does not count, and neither does a slow pull."""
    rendezvous_timeout_seconds: Seconds = 600
    """How long the ranks may take to join, from the first one's arrival, before the attempt fails."""
    active_deadline_seconds: Seconds | None = None
    """How long the job may take, over all attempts, before it fails. The clock starts again when a suspended
    or queued job resumes."""
    ttl_seconds_after_finished: int | None = Field(default=None, ge=0, le=MAX_INT32)
    """How long after it finished the job is deleted, with its pods and their logs. By default it stays."""
    suspend: bool = False
    """Removes the workers and the shards. Setting it back to false starts a new attempt."""
    restart_token: str | None = Field(default=None, min_length=1, max_length=200)
    """Any new value restarts the job in new pods, which does not count against maxRestarts. A Failed job is
    retried, with its count of restarts cleared."""
    shm_size: Size | None = None
    """The size of a memory-backed /dev/shm for the worker containers, such as 8Gi. A container's own mount at
    that path wins."""
    connect: Literal["Hook", "Environment"] = "Hook"
    """How ranks reach the sidecar. Hook loads a small import hook into Python. Environment only sets
    variables: it suits env:// without torchrun, and gives no per-rank diagnosis."""
    sidecar: SidecarSpec = SidecarSpec()
    """The sidecar that the operator adds to each worker pod."""
    rpc: RpcSpec | None = None
    """Defaults for torch.distributed.rpc. Needs connect: Hook."""
    store: Store = Store()
    """The shards that hold the job's keys."""

    @property
    def all_roles(self) -> list[RoleSpec]:
        """The roles, or the one that nodes and template describe."""
        return self.roles or [
            RoleSpec.model_construct(
                name=WORKER,
                nodes=self.nodes,
                procs_per_node=self.procs_per_node or 1,
                template=self.template,
                worker_containers=self.worker_containers,
            )
        ]

    @property
    def restart_policy(self) -> restart_policy.RestartPolicy:
        policy = self.failure_policy or FailurePolicySpec()
        rules = tuple(
            restart_policy.FailureRule(
                restart_policy.FailureAction(rule.action),
                tuple(rule.on_exit_codes or ()),
                tuple(rule.on_reasons or ()),
                tuple(rule.on_exceptions or ()),
                rule.name or "",
            )
            for rule in policy.rules or ()
        )
        return restart_policy.RestartPolicy(
            self.max_restarts,
            rules,
            policy.backoff_seconds,
            policy.max_backoff_seconds,
            policy.reset_after_seconds,
            policy.same_failure_limit,
        )

    @property
    def nodes_in_all(self) -> int:
        return sum(role.nodes for role in self.all_roles)

    @property
    def ranks(self) -> int:
        return sum(role.nodes * role.procs_per_node for role in self.all_roles)


MUTABLE_FIELDS = (
    "suspend",
    "restartToken",
    "maxRestarts",
    "failurePolicy",
    "stallTimeoutSeconds",
    "startDeadlineSeconds",
    "rendezvousTimeoutSeconds",
    "activeDeadlineSeconds",
    "ttlSecondsAfterFinished",
)
