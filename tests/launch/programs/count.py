"""Counts the ranks over env://."""

from shared import finish, init

init()
finish()
