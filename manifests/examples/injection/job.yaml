# An ordinary Indexed Job with torchrun flags. The label and the optional annotation are all that is new.
apiVersion: v1
kind: Service
metadata:
  name: indexed
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {batch.kubernetes.io/job-name: indexed}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: indexed
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  backoffLimit: 0
  template:
    metadata:
      labels: {rallypoint.dev/inject: "true"}
      annotations: {rallypoint.dev/shards: "2"}
    spec:
      subdomain: indexed
      restartPolicy: Never
      containers:
        - name: main
          image: pytorch/pytorch:2.7.1-cuda12.6-cudnn9-runtime
          command:
            - torchrun
            - --nnodes=2
            - --nproc-per-node=1
            - --node-rank=$(JOB_COMPLETION_INDEX)
            - --master-addr=indexed-0.indexed
            - --master-port=29500
            - --no-python
            - python
            - -c
            - |
              import torch, torch.distributed as dist
              dist.init_process_group("gloo")
              dist.all_reduce(total := torch.ones(1))
              print(f"rank {dist.get_rank()} counts {total.item():.0f} ranks", flush=True)
              dist.destroy_process_group()
