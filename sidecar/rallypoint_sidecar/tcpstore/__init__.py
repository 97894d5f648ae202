"""Serves PyTorch's TCPStore protocol from an engine."""
