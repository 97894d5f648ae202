# Kubeflow Trainer. The label goes in the runtime, so every TrainJob that uses it is injected, unchanged.
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainingRuntime
metadata:
  name: torch-rallypoint
  labels: {trainer.kubeflow.org/framework: torch}
spec:
  mlPolicy:
    numNodes: 1
    torch: {}
  template:
    spec:
      replicatedJobs:
        - name: node
          template:
            metadata:
              labels: {trainer.kubeflow.org/trainjob-ancestor-step: trainer}
            spec:
              template:
                metadata:
                  labels: {rallypoint.dev/inject: "true"}
                spec:
                  containers:
                    - name: node
                      image: pytorch/pytorch:2.7.1-cuda12.6-cudnn9-runtime
---
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainJob
metadata:
  name: trainjob
spec:
  runtimeRef: {kind: TrainingRuntime, name: torch-rallypoint}
  trainer:
    numNodes: 2
    numProcPerNode: 1
    command:
      - torchrun
      - --no-python
      - python
      - -c
      - |
        import torch, torch.distributed as dist
        dist.init_process_group("gloo")
        dist.all_reduce(total := torch.ones(1))
        print(f"rank {dist.get_rank()} counts {total.item():.0f} ranks", flush=True)
        dist.destroy_process_group()
