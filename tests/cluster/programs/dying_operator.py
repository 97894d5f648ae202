"""Runs the real operator again and again, and kills it right after each write that it makes.

Prints one line for each write. The arguments are those of `rallypoint operator`.
"""

import os
import signal
import sys

from kubernetes.aio import client, config  # noqa: F401

import rallypoint_operator.control.app  # noqa: F401  (imported once, not in every life)
from rallypoint.commands.operator import command
from rallypoint_operator.control.api import Api

real_request = Api.request


async def request_then_die(self, method, path, body=None, **query):
    result = await real_request(self, method, path, body, **query)
    if method != "GET" and "dryRun" not in query:
        print(method, path, result.get("metadata", {}).get("name"), flush=True)
        os.kill(os.getpid(), signal.SIGKILL)
    return result


Api.request = request_then_die
while True:
    if (child := os.fork()) == 0:
        command.main(sys.argv[1:])
    if os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) != -signal.SIGKILL:
        sys.exit("the operator ended by itself")
