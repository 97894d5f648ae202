"""The last rank's first try dies once the test says so, and only its own launcher counts a restart."""

import os
import sys

from shared import await_file, finish, init, restarts, say

if int(os.environ["RANK"]) == int(os.environ["WORLD_SIZE"]) - 1 and restarts() == 0:
    await_file("die")
    sys.exit(3)
init()
say(f"rank {os.environ['RANK']} had {restarts()} restarts")
finish()
