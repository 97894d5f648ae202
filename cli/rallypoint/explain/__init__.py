"""Finds the first cause in the log of any PyTorch job: `scan` reads, `signatures` knows, `verdict` ranks."""
