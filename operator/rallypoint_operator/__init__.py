"""The DistributedJob operator, the injection webhook and the diagnosis they share."""
