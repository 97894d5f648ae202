"""What the administrator chose when installing Rallypoint, as far as it shapes the objects we create."""

from dataclasses import dataclass, field

from rallypoint_operator.names import Json
from rallypoint_operator.spec.defaults import Defaults

PASSWORD_KEY = "password"


@dataclass(frozen=True)
class Installation:
    image: str
    pull_policy: str = "IfNotPresent"
    pull_secrets: tuple[str, ...] = ()
    metrics_peers: tuple[Json, ...] = ()
    """NetworkPolicy peers that may reach a shard's metrics port: the operator and Prometheus."""
    scrape_annotations: bool = False
    openshift: bool = False
    """Its constraints assign groups and seccomp profiles, and refuse pods that bring others."""
    defaults: Defaults = field(default_factory=Defaults)

    def container(self, name: str, args: list[str], secret_name: str) -> Json:
        """A container of our image that knows the store's password and passes Pod Security `restricted`."""
        password = {"secretKeyRef": {"name": secret_name, "key": PASSWORD_KEY}}
        seccomp = {} if self.openshift else {"seccompProfile": {"type": "RuntimeDefault"}}
        return {
            "name": name,
            "image": self.image,
            "imagePullPolicy": self.pull_policy,
            "args": args,
            "env": [{"name": "RALLYPOINT_PASSWORD", "valueFrom": password}],
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "securityContext": {
                "runAsNonRoot": True,
                "allowPrivilegeEscalation": False,
                "readOnlyRootFilesystem": True,
                "capabilities": {"drop": ["ALL"]},
                **seccomp,
            },
        }

    def with_pull_secrets(self, own: list[Json]) -> list[Json]:
        names = [*(secret["name"] for secret in own if "name" in secret), *self.pull_secrets]
        return [{"name": name} for name in dict.fromkeys(names)]


def ready_probe(port: int, period: int, failures: int) -> Json:
    return {
        "httpGet": {"path": "/readyz", "port": port},
        "periodSeconds": period,
        "timeoutSeconds": 5,
        "failureThreshold": failures,
    }
