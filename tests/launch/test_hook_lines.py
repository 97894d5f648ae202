"""The hook spells its lines by hand. This holds the real hook, under real PyTorch, to the contracts."""

import json
import re
import socket
import socketserver
import threading
from pathlib import Path
from typing import get_args

import msgspec

import rallypoint_hook
from rallypoint_contracts import lines
from support.processes import wait_until

FAILS_IN_INIT = (
    "import datetime, torch.distributed as d; "
    "d.init_process_group('gloo', rank=0, world_size=2, timeout=datetime.timedelta(seconds=1))"
)


class Tap(socketserver.BaseRequestHandler):
    """Stands between the hook and the real gateway."""

    def handle(self):
        with socket.socket(socket.AF_UNIX) as gateway:
            gateway.connect(self.server.gateway)
            threading.Thread(target=self.pass_reply, args=[gateway], daemon=True).start()
            for line in self.request.makefile("rb"):
                self.server.said.append(line)
                gateway.sendall(line)

    def pass_reply(self, gateway):
        for line in gateway.makefile("rb"):
            self.request.sendall(line)


def kinds_of(said):
    return {type(lines.read_line(line)) for line in said}


def test_every_line_is_read_whole_by_its_contract(new_job):
    job = new_job(1)
    path = job.hook_dir(0) / "gateway.sock"
    gateway = path.rename(path.with_name("real.sock"))
    with socketserver.ThreadingUnixStreamServer(str(path), Tap) as tap:
        tap.gateway, tap.said, tap.daemon_threads = str(gateway), [], True
        threading.Thread(target=tap.serve_forever, daemon=True).start()
        node = job.start(0, ["torchrun", "--no_python", "python", "-c", FAILS_IN_INIT])
        assert node.wait() != 0
        wait_until(lambda: kinds_of(tap.said) == set(get_args(lines.Line)), "a line of every kind")
        tap.shutdown()
    assert "timed out waiting for rank 1" in node.output
    for said in tap.said:
        assert json.loads(said).items() <= msgspec.to_builtins(lines.read_line(said)).items()


def test_every_kind_of_fact_in_the_hooks_source_is_known():
    source = "".join(file.read_text() for file in Path(rallypoint_hook.__file__).parent.glob("*.py"))
    kinds = re.findall(r'(?:report|report_apart|warn)\(\s*"(\w+)"', source)
    assert len(kinds) > 5
    for kind in kinds:
        assert lines.read_line(json.dumps({"op": "fact", "kind": kind}).encode()).kind == kind
