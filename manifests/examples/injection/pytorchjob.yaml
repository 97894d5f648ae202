# A PyTorchJob. The master and the workers both need the label, and the same annotations.
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: pytorchjob
spec:
  pytorchReplicaSpecs:
    Master:
      replicas: 1
      restartPolicy: OnFailure
      template: &template
        metadata:
          labels: {rallypoint.dev/inject: "true"}
        spec:
          containers:
            - name: pytorch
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
    Worker:
      replicas: 1
      restartPolicy: OnFailure
      template: *template
