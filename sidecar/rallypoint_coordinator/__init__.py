"""Restarts a gang in place. It runs beside the registrar, as a judge on the signal tree.

`machine.py` decides, with `blame.py` and `seating.py`, and `service.py` does the I/O. See docs/restarts.md.
"""
