# A Volcano Job with the pytorch plugin. Both tasks need the label, and the same annotations.
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata:
  name: volcano
spec:
  schedulerName: volcano
  minAvailable: 2
  plugins:
    pytorch: [--master=master, --worker=worker, --port=23456]
  tasks:
    - name: master
      replicas: 1
      template: &template
        metadata:
          labels: {rallypoint.dev/inject: "true"}
        spec:
          restartPolicy: Never
          containers:
            - name: main
              image: pytorch/pytorch:2.7.1-cuda12.6-cudnn9-runtime
              command:
                - python
                - -c
                - |
                  import torch, torch.distributed as dist
                  dist.init_process_group("gloo")
                  dist.all_reduce(total := torch.ones(1))
                  print(f"rank {dist.get_rank()} counts {total.item():.0f} ranks", flush=True)
                  dist.destroy_process_group()
    - name: worker
      replicas: 1
      template: *template
