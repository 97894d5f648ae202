# Data-parallel training with one process in each of three pods. The script is ordinary PyTorch:
# init_process_group finds RANK, WORLD_SIZE and MASTER_ADDR in its environment.
apiVersion: rallypoint.dev/v1alpha1
kind: DistributedJob
metadata:
  name: ddp
spec:
  nodes: 3
  template:
    spec:
      containers:
        - name: trainer
          image: pytorch/pytorch:2.7.1-cuda12.6-cudnn9-runtime
          command: [python, -c]
          args:
            - |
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
              print(f"rank {dist.get_rank()} of {dist.get_world_size()}: loss {loss.item():.6f}")
              del model  # it keeps the group alive too, whose threads can abort Python's exit
              dist.destroy_process_group()
