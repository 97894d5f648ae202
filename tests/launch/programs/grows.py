"""Trains alone until a second node has come."""

import os
import signal

from shared import finish, init, say

init()
if os.environ["GROUP_WORLD_SIZE"] == "1":
    say("alone")
    signal.pause()
finish()
