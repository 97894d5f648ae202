"""Takes the cluster's row from bench/cluster_times.py, which cannot run inside our network namespace."""

import re

_ROW = re.compile(r"^\| DistributedJob \| \S+; (\S+) \| \S+; (\S+) \| (\S+)x ", re.MULTILINE)


def run(report, options):
    if options.cluster_times is None:
        print("NOT RUN: the cluster's row. Name a kubeconfig, as in `make bench CLUSTER=~/.kube/test`.")
    elif row := _ROW.search(options.cluster_times):
        report.figure("cluster", float(row[3]), "3 pods of one rank", f"{row[2]} s", f"{row[1]} s")
    else:
        report.hold(False, "bench/cluster_times.py gave no figure")
