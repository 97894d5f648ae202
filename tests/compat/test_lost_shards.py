"""The operator learns of a loss that no rank has met yet, from real shards of either release."""

import asyncio
import shutil

import aiohttp
import pytest

from rallypoint_operator import names
from rallypoint_operator.control.cluster import Cluster
from rallypoint_operator.control.reports import StoreReader
from rallypoint_operator.diagnosis.text import timestamp
from support.processes import wait_until

GANG = names.Gang("ml", "job", "1")


def running_pod(started):
    metadata = {"name": "job-store-0", "namespace": "ml", "uid": str(started), "resourceVersion": "1"}
    status = {
        "podIP": "127.0.0.1",
        "containerStatuses": [{"name": "shard", "state": {"running": {"startedAt": timestamp(started)}}}],
    }
    metadata["labels"] = GANG.labels(names.SHARD)
    return {"kind": "Pod", "metadata": metadata, "spec": {"nodeName": "node"}, "status": status}


@pytest.mark.parametrize("version", ["old", "new"])
def test_an_emptied_shard_is_seen_and_its_roster_is_not_believed(services, versions, monkeypatch, version):
    shard = services.shard(**versions[version]).ready()
    services.sidecar([shard], **versions[version]).ready()
    monkeypatch.setattr(names, "SHARD_METRICS_PORT", shard.metrics_port)
    cluster = Cluster(None, None, None)
    cluster.mirror.note(pod := running_pod(shard.tree()[0].create_time()))
    reader = StoreReader(cluster)

    async def read():
        async with aiohttp.ClientSession() as cluster.http:
            return await reader.read(GANG)

    def reports_with(field):
        return wait_until(lambda: getattr(reports := asyncio.run(read()), field) and reports, field)

    assert reports_with("roster").statuses["job-store-0"]["data_lost"] is False
    shard.kill()
    shutil.rmtree(shard.data)
    shard.start()
    cluster.mirror.note(pod, deleted=True)
    cluster.mirror.note(running_pod(shard.tree()[0].create_time()))
    reports = reports_with("emptied")
    assert (reports.emptied, reports.needed, reports.roster) == (["job-store-0"], [], None)
