# A JobSet (0.9 or later) of two Jobs, which share one store. Label each pod template that runs ranks.
apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
metadata:
  name: jobset
spec:
  replicatedJobs:
    - name: workers
      replicas: 2
      template:
        spec:
          completions: 1
          parallelism: 1
          backoffLimit: 0
          template:
            metadata:
              labels: {rallypoint.dev/inject: "true"}
            spec:
              restartPolicy: Never
              containers:
                - name: main
                  image: pytorch/pytorch:2.7.1-cuda12.6-cudnn9-runtime
                  env:
                    - {name: PET_NNODES, value: "2"}
                    - {name: PET_MASTER_ADDR, value: jobset-workers-0-0.jobset}
                    - {name: PET_MASTER_PORT, value: "29500"}
                    - name: PET_NODE_RANK
                      valueFrom:
                        fieldRef: {fieldPath: "metadata.labels['jobset.sigs.k8s.io/job-global-index']"}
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
