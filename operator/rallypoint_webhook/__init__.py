"""Runs in the webhook's pods: adds the sidecar and the hook to labelled pods."""
