"""Rank 1 raises, and rank 0 dies of it."""

import os

from shared import init, total

init()
total()
if os.environ["RANK"] == "1":
    raise ValueError("a bad batch\nand a second line")
total()
