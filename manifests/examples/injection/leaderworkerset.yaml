# A LeaderWorkerSet. Each group gets a store of its own. A leaderTemplate would need the label too.
apiVersion: leaderworkerset.x-k8s.io/v1
kind: LeaderWorkerSet
metadata:
  name: serving
spec:
  replicas: 2
  leaderWorkerTemplate:
    size: 2
    workerTemplate:
      metadata:
        labels: {rallypoint.dev/inject: "true"}
      spec:
        containers:
          - name: main
            image: pytorch/pytorch:2.7.1-cuda12.6-cudnn9-runtime
            env:
              - {name: MASTER_ADDR, value: $(LWS_LEADER_ADDRESS)}
              - {name: MASTER_PORT, value: "29500"}
              - {name: WORLD_SIZE, value: $(LWS_GROUP_SIZE)}
              - {name: RANK, value: $(LWS_WORKER_INDEX)}
            command:
              - python
              - -c
              - |
                import torch, torch.distributed as dist
                dist.init_process_group("gloo")
                dist.all_reduce(total := torch.ones(1))
                print(f"rank {dist.get_rank()} counts {total.item():.0f} ranks", flush=True)
                import signal; signal.pause()
