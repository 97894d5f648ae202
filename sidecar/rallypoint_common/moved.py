"""Keeps the released paths of modules that have moved. An old path gives the very module of the new one."""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

NEW_PATHS = {
    "rallypoint_operator.conditions": "rallypoint_operator.gang.conditions",
    "rallypoint_operator.injection.admission": "rallypoint_webhook.admission",
    "rallypoint_operator.injection.controller": "rallypoint_operator.control.injected",
    "rallypoint_operator.injection.webhook": "rallypoint_webhook.app",
    "rallypoint_operator.lifecycle.pacing": "rallypoint_operator.gang.pacing",
    "rallypoint_operator.lifecycle.plan": "rallypoint_operator.gang.plan",
    "rallypoint_operator.metrics": "rallypoint_operator.control.metrics",
    "rallypoint_operator.observed": "rallypoint_operator.gang.observed",
    "rallypoint_operator.store_state": "rallypoint_operator.gang.store_state",
    "rallypoint_sidecar.activity": "rallypoint_engines.activity",
    "rallypoint_sidecar.address": "rallypoint_common.address",
    "rallypoint_sidecar.codec": "rallypoint_sidecar.tcpstore.codec",
    "rallypoint_sidecar.connection": "rallypoint_sidecar.tcpstore.connection",
    "rallypoint_sidecar.counters": "rallypoint_engines.counters",
    "rallypoint_sidecar.engine": "rallypoint_engines.interface",
    "rallypoint_sidecar.errors": "rallypoint_common.errors",
    "rallypoint_sidecar.host": "rallypoint_common.host",
    "rallypoint_sidecar.joining.attaches": "rallypoint_registrar.attaches",
    "rallypoint_sidecar.joining.census": "rallypoint_registrar.census",
    "rallypoint_sidecar.joining.delivery": "rallypoint_sidecar.gateway.delivery",
    "rallypoint_sidecar.joining.gateway": "rallypoint_sidecar.gateway.service",
    "rallypoint_sidecar.joining.joins": "rallypoint_registrar.joins",
    "rallypoint_sidecar.joining.long_waits": "rallypoint_sidecar.gateway.long_waits",
    "rallypoint_sidecar.joining.messages": "rallypoint_contracts.journal",
    "rallypoint_sidecar.joining.outbox": "rallypoint_sidecar.gateway.outbox",
    "rallypoint_sidecar.joining.ranges": "rallypoint_contracts.ranges",
    "rallypoint_sidecar.joining.refusals": "rallypoint_registrar.refusals",
    "rallypoint_sidecar.joining.registrar": "rallypoint_registrar.registrar",
    "rallypoint_sidecar.joining.requests": "rallypoint_contracts.lines",
    "rallypoint_sidecar.joining.roster": "rallypoint_contracts.roster",
    "rallypoint_sidecar.joining.service": "rallypoint_registrar.service",
    "rallypoint_sidecar.joining.spaces": "rallypoint_registrar.spaces",
    "rallypoint_sidecar.joining.state": "rallypoint_registrar.state",
    "rallypoint_sidecar.joining.tickets": "rallypoint_sidecar.gateway.tickets",
    "rallypoint_sidecar.large_requests": "rallypoint_sidecar.tcpstore.large_requests",
    "rallypoint_sidecar.memory": "rallypoint_engines.memory",
    "rallypoint_sidecar.replies": "rallypoint_sidecar.tcpstore.replies",
    "rallypoint_sidecar.server": "rallypoint_sidecar.tcpstore.server",
    "rallypoint_sidecar.session": "rallypoint_sidecar.tcpstore.session",
    "rallypoint_sidecar.shard.app": "rallypoint_shard.app",
    "rallypoint_sidecar.shard.exporter": "rallypoint_shard.exporter",
    "rallypoint_sidecar.shard.folder": "rallypoint_shard.folder",
    "rallypoint_sidecar.shard.monitor": "rallypoint_shard.monitor",
    "rallypoint_sidecar.shard.valkey": "rallypoint_shard.valkey",
    "rallypoint_sidecar.sharded.attempts": "rallypoint_sidecar.following",
    "rallypoint_sidecar.sharded.cache": "rallypoint_engines.valkey.cache",
    "rallypoint_sidecar.sharded.engine": "rallypoint_engines.valkey.engine",
    "rallypoint_sidecar.sharded.journals": "rallypoint_engines.valkey.journals",
    "rallypoint_sidecar.sharded.layout": "rallypoint_engines.valkey.layout",
    "rallypoint_sidecar.sharded.link": "rallypoint_engines.valkey.link",
    "rallypoint_sidecar.sharded.pacing": "rallypoint_engines.valkey.pacing",
    "rallypoint_sidecar.sharded.pipeline": "rallypoint_engines.valkey.pipeline",
    "rallypoint_sidecar.sharded.reads": "rallypoint_engines.valkey.reads",
    "rallypoint_sidecar.sharded.resp": "rallypoint_engines.valkey.resp",
    "rallypoint_sidecar.sharded.rounds": "rallypoint_engines.valkey.rounds",
    "rallypoint_sidecar.sharded.space": "rallypoint_engines.valkey.space",
    "rallypoint_sidecar.sharded.timing": "rallypoint_engines.valkey.timing",
    "rallypoint_sidecar.sharded.waits": "rallypoint_engines.valkey.waits",
    "rallypoint_sidecar.torch_keys": "rallypoint_engines.torch_keys",
    "rallypoint_sidecar.web": "rallypoint_common.web",
}
_OLD_PACKAGES = {old.rpartition(".")[0] for old in NEW_PATHS}


class _OldPaths:
    """A finder and its loader. It is asked last, so it hides nothing that exists."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in NEW_PATHS and name not in _OLD_PACKAGES:
            return None
        # importlib.abc.Loader would cost every sidecar the import of importlib.resources.
        return ModuleSpec(name, self, is_package=name in _OLD_PACKAGES)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        if module.__name__ in NEW_PATHS:
            sys.modules[module.__name__] = import_module(NEW_PATHS[module.__name__])


sys.meta_path.append(_OldPaths())
