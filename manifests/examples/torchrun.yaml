# Two pods of two processes each, started by torchrun, which needs no flags. The store has two shards.
apiVersion: v1
kind: ConfigMap
metadata:
  name: torchrun-script
data:
  train.py: |
    import torch, torch.distributed as dist
    import torch.distributed.nn  # before init, or it keeps the group alive

    dist.init_process_group("gloo")
    torch.manual_seed(dist.get_rank())
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.2)
    for step in range(60):
        x = torch.randn(32, 4)
        loss = torch.nn.functional.mse_loss(model(x), x.sum(1, keepdim=True))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    weights = model.module.weight.flatten().tolist()
    print(f"rank {dist.get_rank()} of {dist.get_world_size()}: loss {loss.item():.6f} weights {weights}\n", end="")
    del model  # it keeps the group alive too, whose threads can abort Python's exit
    dist.destroy_process_group()
---
apiVersion: rallypoint.dev/v1alpha1
kind: DistributedJob
metadata:
  name: torchrun
spec:
  nodes: 2
  procsPerNode: 2
  shmSize: 1Gi
  store:
    shards: 2
  template:
    spec:
      containers:
        - name: trainer
          image: pytorch/pytorch:2.7.1-cuda12.6-cudnn9-runtime
          command: [torchrun, /scripts/train.py]
          volumeMounts:
            - {name: scripts, mountPath: /scripts}
      volumes:
        - name: scripts
          configMap: {name: torchrun-script}
