"""A DistributedJob from a few flags, for `submit` and `doctor`."""

import re
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

import click

from rallypoint.options import F
from rallypoint_operator import names
from rallypoint_operator.diagnosis.text import plain
from rallypoint_operator.names import Json
from rallypoint_operator.spec.model import MAX_INT32, MAX_NODES
from rallypoint_operator.spec.validation import DistributedJob, InvalidJob, parse_job


@dataclass(frozen=True)
class JobDraft:
    image: str
    program: Sequence[str]
    nodes: int
    gpus: int = 0
    gpu_resource: str = "nvidia.com/gpu"
    cpu: str | None = None
    memory: str | None = None
    queue: str | None = None
    run_as: int | None = None
    name: str | None = None
    procs_per_node: int | None = None
    env: Sequence[tuple[str, str]] = ()
    volume: Sequence[tuple[str, str]] = ()
    shm_size: str | None = None
    max_restarts: int | None = None
    stall_timeout: int | None = None
    in_place: bool = False


def quantity(text: str) -> str:
    if not re.fullmatch(r"[0-9]{1,18}(\.[0-9]{1,9})?([KMGTPE]i|[mkMGTPE])?", text):
        raise ValueError(f"{text!r} is not an amount such as 4, 500m or 8Gi")
    return text


def variable(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise ValueError(f"{text!r} is not NAME=VALUE")
    return name, value


def mount(text: str) -> tuple[str, str]:
    claim, _, path = text.partition(":")
    if not (claim and path.startswith("/")) or ":" in path:
        raise ValueError(f"{text!r} is not CLAIM:/PATH")
    return claim, path


def size_options(function: F) -> F:
    """What admission looks at."""
    flags = [
        click.option("--nodes", type=click.IntRange(1, MAX_NODES), default=1, help="The number of pods."),
        click.option("--gpus", type=click.IntRange(0, 1024), default=0, help="The GPUs of each pod."),
        click.option("--gpu-resource", default=JobDraft.gpu_resource, help="What the cluster calls them."),
        click.option("--cpu", type=quantity, metavar="CORES", help="The CPU that each pod requests."),
        click.option("--memory", type=quantity, metavar="SIZE", help="Each pod's memory, such as 8Gi."),
        click.option("--queue", help="The Kueue LocalQueue to wait in."),
        click.option(
            "--run-as",
            type=click.IntRange(1, MAX_INT32),
            metavar="UID",
            help="Run as this user, without privileges, as Pod Security `restricted` demands.",
        ),
    ]
    for flag in reversed(flags):
        function = flag(function)
    return function


def manifest(draft: JobDraft, namespace: str | None) -> Json:
    claims = dict.fromkeys(claim for claim, _ in draft.volume)
    volumes = {claim: f"volume-{number}" for number, claim in enumerate(claims)}
    pod = _given(
        containers=[_container(draft, volumes)],
        volumes=[
            {"name": name, "persistentVolumeClaim": {"claimName": one}} for one, name in volumes.items()
        ],
        securityContext=draft.run_as and _as_user(draft.run_as),
    )
    spec = _given(
        nodes=draft.nodes,
        procsPerNode=draft.procs_per_node or draft.gpus or None,
        restartStrategy="InPlace" if draft.in_place else None,
        maxRestarts=draft.max_restarts,
        stallTimeoutSeconds=draft.stall_timeout,
        # NCCL and data loaders need more than a container's 64 MiB. Only what is used takes memory.
        shmSize=draft.shm_size or ("8Gi" if draft.gpus else None),
        template={"spec": pod},
    )
    labels = {names.QUEUE_LABEL: draft.queue} if draft.queue else None
    metadata = _given(name=draft.name or _name_after(draft.program), namespace=namespace, labels=labels)
    return {"apiVersion": names.API_VERSION, "kind": names.KIND, "metadata": metadata, "spec": spec}


def launcher_doubt(draft: JobDraft) -> str | None:
    """A script may start its own ranks, so this is no refusal."""
    is_bare = PurePosixPath(draft.program[0]).name.startswith("python") and "-m" not in draft.program[1:3]
    if not is_bare or draft.gpus < 2 or draft.procs_per_node:
        return None
    return (
        f"each pod must start {draft.gpus} ranks, one for each GPU, and python alone is one. "
        "Use torchrun, or say how many it starts with --procs-per-node"
    )


def validated(document: Json) -> DistributedJob:
    try:
        return parse_job(document)
    except InvalidJob as error:
        raise click.ClickException(f"this job is not valid: {plain(str(error), 2000)}") from None


def _container(draft: JobDraft, volumes: dict[str, str]) -> Json:
    limits = _given(memory=draft.memory) | ({draft.gpu_resource: draft.gpus} if draft.gpus else {})
    powerless = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
    return _given(
        name="main",
        image=draft.image,
        command=list(draft.program),
        env=[{"name": name, "value": value} for name, value in dict(draft.env).items()],
        resources=_given(requests=_given(cpu=draft.cpu, memory=draft.memory), limits=limits),
        volumeMounts=[{"name": volumes[claim], "mountPath": path} for claim, path in draft.volume],
        securityContext=draft.run_as and powerless,
    )


def _as_user(uid: int) -> Json:
    seccomp = {"type": "RuntimeDefault"}
    return {"runAsNonRoot": True, "runAsUser": uid, "fsGroup": uid, "seccompProfile": seccomp}


def _name_after(program: Sequence[str]) -> str:
    script = next((word for word in program if word.endswith((".py", ".sh"))), "job")
    stem = re.sub("[^a-z0-9]+", "-", PurePosixPath(script).stem.lower()).lstrip("-0123456789")
    return f"{stem[:30].rstrip('-') or 'job'}-{secrets.token_hex(3)}"


def _given(**fields: object) -> Json:
    return {name: value for name, value in fields.items() if value not in (None, [], {})}
