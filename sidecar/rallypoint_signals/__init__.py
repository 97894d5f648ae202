"""The signal tree. Each pod's latest state for a topic is merged on its way to shard 0, where a judge sees
the whole, and the judge's latest order reaches every pod. See docs/signals.md.

    pod.py  ->  collector.py, in each shard's process  ->  root.py, in shard 0's  ->  judges.py
"""
