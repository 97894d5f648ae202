"""Counts the ranks over env://, or over each URL in the arguments."""

import os
import sys

from shared import finish, init

for url in sys.argv[1:] or ["env://"]:
    init(init_method=url, rank=int(os.environ["RANK"]), world_size=int(os.environ["WORLD_SIZE"]))
    finish()
