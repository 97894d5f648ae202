"""Delivers the hook to the pod's workers, and passes their requests for stores on to the registrar."""
