"""The running operator: watches, the API client and the reconcile loops."""
