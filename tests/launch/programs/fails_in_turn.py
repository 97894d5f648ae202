"""Node 1 fails at once, and node 0 only when the test says so."""

import os
import sys

from shared import await_file, init, total

init()
total()
if os.environ["NODE_RANK"] == "0":
    await_file("fail")
sys.exit(3)
