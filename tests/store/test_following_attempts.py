"""With --follow-attempts, sidecars get over a shard's lost data by themselves."""

import shutil

from support.processes import wait_until


def test_sidecars_move_on_only_once_their_clients_have_left(services, connect, key):
    shards, kept = services.shards(2), key(0, 2)
    first, second = services.sidecars(2, shards, "--follow-attempts")
    clients = [connect(first), connect(second)]
    assert [client.add(kept, 1) for client in clients] == [1, 2]
    shards[1].kill()
    shutil.rmtree(shards[1].data)
    shards[1].start()
    for sidecar in first, second:
        wait_until(lambda sidecar=sidecar: "has lost the data" in sidecar.log())
    # Starting a process takes far longer than a sidecar needs to decide.
    services.sidecar().ready()
    assert [client.add(kept, 1) for client in clients] == [3, 4]

    clients[0].close()
    assert connect(first.ready()).add(kept, 1) == 1
    clients[1].close()
    assert connect(second.ready()).add(kept, 1) == 2
    assert connect(services.sidecar(shards, "--follow-attempts").ready()).add(kept, 1) == 3
    assert first.log().count("starting again as attempt 1") == 1
