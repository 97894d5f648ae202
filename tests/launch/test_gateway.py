"""The gateway's socket, given input that the hook would never send."""

import json
import socket

JOIN = {"op": "join", "function": "init_process_group", "port": 1, "rank": 0, "world": 1, "process": "p"}


def answer(job, data):
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(60)
        connection.connect(str(job.hook_dir(0) / "gateway.sock"))
        connection.sendall(data if isinstance(data, bytes) else json.dumps(data).encode() + b"\n")
        return json.loads(connection.makefile().readline())


def test_bad_requests_are_refused_with_the_cause_and_the_registrar_goes_on(new_job):
    job = new_job(1)
    for request, cause in [
        (b"\xff\n", "decode"),
        (b"[]\n", "JSON object"),
        (b"x" * 70_000, "longer than 65536 bytes"),
        (JOIN | {"op": "dance"}, "op must be one of"),
        (JOIN | {"rank": "0"}, "rank must be of type int"),
        (JOIN | {"world": 2**40}, "above the limit of 1048576"),
        (JOIN | {"world": 0}, "out of range"),
        (JOIN | {"launch": "unknown"}, "is over"),
    ]:
        assert cause in answer(job, request)["error"]
    assert answer(job, JOIN)["port"] > 0


def test_a_hook_folder_that_cannot_be_used_gets_one_line(new_job, services, tmp_path):
    taken = new_job(1).hook_dir(0)
    for folder, cause in (taken, "another sidecar is using it"), (tmp_path / ("long" * 30), "too long"):
        sidecar = services.sidecar((), "--hook-dir", folder)
        assert sidecar.process.wait(60) == 1
        [line] = sidecar.log().splitlines()
        assert line.startswith(f"rallypoint: cannot serve the hook in {folder}: ")
        assert cause in line
