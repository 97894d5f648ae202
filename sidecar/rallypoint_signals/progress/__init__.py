"""Judges whether a running job moves, and who holds it up. Only judge.py keeps state. See docs/stalls.md."""
