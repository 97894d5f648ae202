"""Puts other controllers' pods on Rallypoint: the webhook adds the sidecar, and the operator the store.

The two never talk. Each works out a pod's gang from the pod alone, through `placement` and `options`.
"""
