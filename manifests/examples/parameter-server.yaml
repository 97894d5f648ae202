# One parameter server and two trainers, which talk over torch.distributed.rpc. Roles are ranked in their
# order, so the server is rank 0.
apiVersion: v1
kind: ConfigMap
metadata:
  name: parameter-server-script
data:
  main.py: |
    import os, sys, threading
    import torch
    from torch.distributed import rpc

    weights, lock = torch.zeros(4), threading.Lock()

    def step(gradient):
        with lock:
            return weights.sub_(0.1 * gradient).clone()

    role, rank = sys.argv[1], int(os.environ["RANK"])
    rpc.init_rpc(role if role == "server" else f"{role}{rank}", rank=rank, world_size=int(os.environ["WORLD_SIZE"]))
    if role == "trainer":
        gradient = torch.zeros(4)
        for _ in range(60):
            current = rpc.rpc_sync("server", step, (gradient,)).requires_grad_()
            x = torch.randn(32, 4)
            loss = torch.nn.functional.mse_loss(x @ current, x.sum(1))
            (gradient,) = torch.autograd.grad(loss, current)
        print(f"trainer with rank {rank}: loss {loss.item():.6f}")
    rpc.shutdown()  # the server waits here until the trainers are done
---
apiVersion: rallypoint.dev/v1alpha1
kind: DistributedJob
metadata:
  name: parameter-server
spec:
  # Plain TCP, which works on any network.
  rpc: {transports: [uv], channels: [basic]}
  roles:
    - name: server
      nodes: 1
      template:
        spec:
          containers:
            - name: main
              image: pytorch/pytorch:2.7.1-cuda12.6-cudnn9-runtime
              command: [python, /scripts/main.py, server]
              volumeMounts: [{name: scripts, mountPath: /scripts}]
          volumes: [{name: scripts, configMap: {name: parameter-server-script}}]
    - name: trainer
      nodes: 2
      template:
        spec:
          containers:
            - name: main
              image: pytorch/pytorch:2.7.1-cuda12.6-cudnn9-runtime
              command: [python, /scripts/main.py, trainer]
              volumeMounts: [{name: scripts, mountPath: /scripts}]
          volumes: [{name: scripts, configMap: {name: parameter-server-script}}]
