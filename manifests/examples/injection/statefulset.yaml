# A StatefulSet whose pods form one process group, and then stay up.
apiVersion: v1
kind: Service
metadata:
  name: stateful
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app: stateful}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: stateful
spec:
  replicas: 2
  serviceName: stateful
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: stateful}
  template:
    metadata:
      labels: {app: stateful, rallypoint.dev/inject: "true"}
    spec:
      containers:
        - name: main
          image: pytorch/pytorch:2.7.1-cuda12.6-cudnn9-runtime
          env:
            - {name: MASTER_ADDR, value: stateful-0.stateful}
            - {name: MASTER_PORT, value: "29500"}
            - {name: WORLD_SIZE, value: "2"}
            - name: RANK
              valueFrom:
                fieldRef: {fieldPath: "metadata.labels['apps.kubernetes.io/pod-index']"}
          command:
            - python
            - -c
            - |
              import torch, torch.distributed as dist
              dist.init_process_group("gloo")
              dist.all_reduce(total := torch.ones(1))
              print(f"rank {dist.get_rank()} counts {total.item():.0f} ranks", flush=True)
              import signal; signal.pause()
