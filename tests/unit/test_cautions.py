"""What `render` and admission warn about, and what they must keep quiet about."""

import json

import pytest
import yaml
from click.testing import CliRunner

from compat.example_pods import pods_of
from rallypoint.commands.render import command
from rallypoint_operator.children.installation import Installation
from rallypoint_operator.children.workers import template_cautions
from rallypoint_operator.spec.validation import parse_job
from rallypoint_webhook.admission import advise, respond
from support.admissions import indexed_pod, owned_pod, review
from support.prometheus import ROOT
from support.specs import BAD, CONTAINER, document, role, template

EXAMPLES = ROOT / "manifests/examples"
GPUS = {"resources": {"limits": {"nvidia.com/gpu": 8}}}


def env(**variables):
    return {"env": [{"name": name, "value": value} for name, value in variables.items()]}


def script(text, **variables):
    return {"command": ["/bin/bash", "-e", "-lc"], "args": [text], **env(**variables)}


def torchrun(*flags, **variables):
    return {"command": ["torchrun", *flags, "train.py"], **env(**variables)}


def messages(job):
    return [caution.message for caution in template_cautions(parse_job(job))]


def admit(pod):
    response = respond(review(pod)["request"], Installation("rallypoint:test"))
    assert response["allowed"]
    assert "patch" in response
    return response.get("warnings", [])


@pytest.mark.parametrize(
    ("container", "words"),
    [
        (env(MASTER_ADDR="old-0.old"), "MASTER_ADDR is 'old-0.old', which names no pod of this job"),
        (env(MASTER_ADDR="localhost"), "a different host in each pod"),
        (env(PET_MASTER_ADDR="10.0.0.7"), "PET_MASTER_ADDR is '10.0.0.7'"),
        (env(MASTER_ADDR="job-0-0.job-workers2"), "names no pod"),
        (env(MASTER_ADDR="job-0-0"), "resolves only inside that pod"),
        (env(MASTER_ADDR="job-0-2.job-workers"), "names no pod of this job"),
        (env(MASTER_ADDR="job-0-00.job-workers"), "names no pod of this job"),
        (env(MASTER_ADDR="job-0-0.job-workers"), "names a pod of attempt 0 only"),
        (torchrun("--rdzv-endpoint=job-1-1.job-workers.team.svc:29400"), "names a pod of attempt 1 only"),
        (torchrun("--nnodes=1", PET_STANDALONE="0"), "but nodes is 2"),
        (torchrun("--master_addr", "old"), "--master-addr is 'old'"),
        (torchrun("--rdzv-backend=c10d", "--rdzv-endpoint=old:29400"), "--rdzv-endpoint is 'old:29400'"),
        (torchrun("--rdzv-endpoint=[::1]:29400"), "a different host in each pod"),
        (torchrun("--rdzv-endpoint=$(HEAD):29400", HEAD="old"), "is 'old:29400'"),
        (torchrun("--no-python", "--nnodes", "3"), "--nnodes is '3', but nodes is 2"),
        (torchrun("--nnodes=4:8"), "but nodes is 2"),
        (env(PET_NNODES="1"), "PET_NNODES is '1'"),
        ({"command": ["python", "-m", "torch.distributed.run"], "args": ["--nnodes=3", "a.py"]}, "--nnodes"),
        (
            script("cd /a && exec /opt/bin/torchrun \\\n --node-rank $(hostname | tr -d a) --nnodes 3 a"),
            "'3'",
        ),
        (script('# it\'s time\ntorchrun --nnodes="${N}" a.py', N="16"), "--nnodes is '16'"),
        (script("torchrun --master-addr $MASTER_ADDR a.py", MASTER_ADDR="old"), "MASTER_ADDR is 'old'"),
        (torchrun("--rdzv_backend", "etcd", "--rdzv_endpoint", "etcd:2379"), "torchrun meets in etcd"),
    ],
)
def test_one_warning(container, words):
    (message,) = messages(document(template=template(container)))
    assert message.startswith("spec.template.spec.containers[0]: ")
    assert words in message


@pytest.mark.parametrize(
    "container",
    [
        torchrun("--nnodes=2", "--master-addr=$(MASTER_ADDR)"),
        torchrun("--nnodes=1:4", "--rdzv-endpoint", "$(MASTER_ADDR):29400"),
        torchrun("--standalone", "--nnodes", "1"),
        torchrun("--standalone", "--rdzv-backend=etcd", MASTER_ADDR="localhost"),
        torchrun("--nnodes=1", PET_STANDALONE="1"),
        torchrun("--nnodes=2", PET_NNODES="3"),
        torchrun("--nnodes=$(N)", PET_NNODES="3"),
        torchrun("--nnodes=many"),
        {"command": ["torchrun", "train.py", "--nnodes=3", "--master-addr=mine"]},
        {"command": ["python", "train.py", "--nnodes=3"]},
        {"command": ["python", "-c", "print('torchrun --nnodes 3')"]},
        {"env": [{"name": "MASTER_ADDR", "valueFrom": {"configMapKeyRef": {"key": "a"}}}]},
        env(MASTER_ADDR="job-$(ATTEMPT)-0.job-workers"),
        env(MASTER_ADDR=""),
        script("torchrun --nnodes $((N + 1)) --master-addr `cat /master` a.py"),
        script("# torchrun --nnodes 3 a.py\ntorchrun a.py"),
        script("echo 'torchrun --nnodes 3'"),
        script("N=2; torchrun --nnodes $N a.py", N="3"),
        script('[ -n "$MASTER_ADDR" ] || export MASTER_ADDR=localhost; torchrun a.py'),
        script("if [ -f /one ]; then torchrun --nnodes 1 a.py; else torchrun a.py; fi"),
        script("torchrun --nnodes 'unclosed"),
    ],
)
def test_no_warning_about_what_is_right_or_cannot_be_known(container):
    assert messages(document(template=template(container))) == []


def test_loopback_is_right_for_one_pod_and_without_the_hook():
    local = template(env(MASTER_ADDR="127.0.0.1"))
    assert messages(document(template=local, nodes=1)) == []
    assert messages(document(template=local, connect="Environment")) == []


def test_roles_count_together_and_only_workers_are_read():
    helper = CONTAINER | {"name": "helper"} | env(MASTER_ADDR="its-own")
    right = {"spec": {"containers": [CONTAINER | torchrun("--nnodes=2"), helper]}}
    job = document(roles=[role("a", template=right), role("b", template=template(torchrun("--nnodes=1")))])
    (message,) = messages(job)
    assert message.startswith(
        "spec.roles[1].template.spec.containers[0]: --nnodes is '1', but the roles have 2"
    )


def test_first_container_stays_the_worker_though_another_has_the_gpus():
    pod = {"spec": {"containers": [CONTAINER | {"name": "logs"}, CONTAINER | GPUS]}}
    (message,) = messages(document(template=pod))
    assert "the worker is the first container, logs, but main has the GPUs" in message
    assert messages(document(template=pod, workerContainers=["logs"])) == []


def test_render_and_admission_give_the_same_warnings_and_accept_the_job():
    job = document(template=template(script("torchrun --nnodes 3 a.py", MASTER_ADDR="old\x1b[2J")))
    result = CliRunner().invoke(command, ["-"], input=json.dumps(job))
    response = advise({"uid": "1", "object": job})
    assert (result.exit_code, response["allowed"], len(response["warnings"])) == (0, True, 2)
    assert "kind: Job" in result.stdout
    assert result.stderr.splitlines() == [
        f"rallypoint: standard input: warning: {warning}" for warning in response["warnings"]
    ]
    assert "\x1b" not in result.stderr


def test_admission_leaves_refusals_to_the_crd():
    for _, job in BAD:
        assert advise({"uid": "1", "object": job}) == {"uid": "1", "allowed": True}


def test_examples_get_no_warning():
    for path in EXAMPLES.glob("*.yaml"):
        assert messages(list(yaml.safe_load_all(path.read_text()))[-1]) == []
    for path in EXAMPLES.glob("injection/*.yaml"):
        assert not any(map(admit, pods_of(path.stem)))


def test_injected_pods_that_bypass_the_store_are_admitted_with_a_warning():
    etcd = indexed_pod()
    etcd["spec"]["containers"][0] |= env(PET_RDZV_BACKEND="etcd-v2", MASTER_ADDR="their-own")
    (warning,) = admit(etcd)
    assert warning.startswith("container main: PET_RDZV_BACKEND is 'etcd-v2'")
    launcher = owned_pod(labels={"training.kubeflow.org/operator-name": "mpi-operator"})
    for pod in launcher, owned_pod("kubeflow.org/v2beta1", "MPIJob"):
        (warning,) = admit(pod)
        assert "MPIJob" in warning
