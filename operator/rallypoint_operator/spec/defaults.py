"""What an administrator chose for the shards and sidecars of jobs that do not say."""

from pydantic import Field, ValidationError

from rallypoint_operator.names import Json
from rallypoint_operator.spec.model import Affinity, Model, Resources, SidecarSpec, Store, Toleration


class StoreDefaults(Model):
    resources: Resources | None = None
    node_selector: dict[str, str] | None = None
    tolerations: list[Toleration] | None = None
    affinity: Affinity | None = None
    disruption_budget: bool | None = None
    priority_class_name: str | None = None

    def fill(self, store: Store) -> Store:
        """An empty selector or list is a job's own choice too. Resources are left to be fitted."""
        unset = [name for name in Store.model_fields.keys() - {"resources"} if getattr(store, name) is None]
        return store.model_copy(update={name: getattr(self, name, None) for name in unset})


class Defaults(Model):
    store: StoreDefaults = Field(default_factory=StoreDefaults)
    sidecar: SidecarSpec = Field(default_factory=SidecarSpec)


def parse_defaults(document: Json) -> Defaults:
    """Raises ValueError."""
    try:
        return Defaults.model_validate(document)
    except ValidationError as error:
        problems = (f"{'.'.join(map(str, one['loc']))}: {one['msg']}" for one in error.errors())
        raise ValueError("; ".join(problems)) from None
