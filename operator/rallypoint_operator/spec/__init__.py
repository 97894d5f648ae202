"""The DistributedJob API: its model, its rules, and the CRD that is generated from both."""
