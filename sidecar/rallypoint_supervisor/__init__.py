"""Starts a worker's command for each attempt, and ends all of it in between. See docs/restarts.md.

It runs in the user's container, so it uses the standard library alone, on Python 3.8 and later.
"""
