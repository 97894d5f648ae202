- op: add
  path: /metadata/labels
  value: {rallypoint.dev/component: worker, rallypoint.dev/gang: abc7577f4b9791f62a1c568f971494dd, rallypoint.dev/inject: 'true', rallypoint.dev/job: pytorchjob,
    rallypoint.dev/role: master, training.kubeflow.org/job-name: pytorchjob, training.kubeflow.org/operator-name: pytorchjob-controller, training.kubeflow.org/replica-index: '0',
    training.kubeflow.org/replica-type: master}
- op: add
  path: /metadata/annotations
  value: {rallypoint.dev/node: master-0, sidecar.istio.io/rewriteAppHTTPProbers: 'false', traffic.sidecar.istio.io/excludeInboundPorts: '29413', traffic.sidecar.istio.io/excludeOutboundPorts: '29410'}
- op: add
  path: /spec/containers
  value:
  - command: [/rallypoint/busybox, sh, /rallypoint/start.sh, python, -c, 'import torch, torch.distributed as dist

        dist.init_process_group("gloo")

        dist.all_reduce(total := torch.ones(1))

        print(f"rank {dist.get_rank()} counts {total.item():.0f} ranks", flush=True)

        dist.destroy_process_group()

        ']
    env:
    - {name: RALLYPOINT_HOOK_DIR, value: /rallypoint}
    - {name: MASTER_PORT, value: '23456'}
    - {name: MASTER_ADDR, value: pytorchjob-master-0}
    - {name: PET_MASTER_PORT, value: '23456'}
    - {name: PET_MASTER_ADDR, value: pytorchjob-master-0}
    - {name: WORLD_SIZE, value: '2'}
    - {name: RANK, value: '0'}
    - {name: PET_NODE_RANK, value: '0'}
    - {name: PET_NNODES, value: '2'}
    image: pytorch/pytorch:2.7.1-cuda12.6-cudnn9-runtime
    name: pytorch
    terminationMessagePolicy: FallbackToLogsOnError
    volumeMounts:
    - {mountPath: /rallypoint, name: rallypoint-hook, readOnly: true}
- op: add
  path: /spec/initContainers
  value:
  - args: [sidecar, --listen, '127.0.0.1:29412', --shards, 'pytorchjob-abc75-store-0.pytorchjob-abc75-store:29410', --metrics-host, '::', --metrics-port, '29413',
      --follow-attempts, --node, master-0, --hook-dir, /rallypoint]
    env:
    - name: RALLYPOINT_PASSWORD
      valueFrom:
        secretKeyRef: {key: password, name: pytorchjob-abc75-store-4864a51f}
    image: rallypoint:test
    imagePullPolicy: IfNotPresent
    lifecycle:
      postStart:
        exec:
          command: [busybox, sh, -c, 'for try in `seq 6000`; do for file in /rallypoint/*.sock; do [ -S $file ] && exit; done; sleep 0.02; done; exit 1']
    name: rallypoint
    ports:
    - {containerPort: 29413, name: rp-metrics}
    readinessProbe:
      failureThreshold: 2
      httpGet: {path: /readyz, port: 29413}
      periodSeconds: 2
      timeoutSeconds: 5
    resources:
      limits: {memory: 256Mi}
      requests: {cpu: 20m, memory: 64Mi}
    restartPolicy: Always
    securityContext:
      allowPrivilegeEscalation: false
      capabilities:
        drop: [ALL]
      readOnlyRootFilesystem: true
      runAsNonRoot: true
      seccompProfile: {type: RuntimeDefault}
    terminationMessagePolicy: FallbackToLogsOnError
    volumeMounts:
    - {mountPath: /rallypoint, name: rallypoint-hook}
- op: add
  path: /spec/volumes
  value:
  - emptyDir: {}
    name: rallypoint-hook
---
- op: add
  path: /metadata/labels
  value: {rallypoint.dev/component: worker, rallypoint.dev/gang: abc7577f4b9791f62a1c568f971494dd, rallypoint.dev/inject: 'true', rallypoint.dev/job: pytorchjob,
    rallypoint.dev/role: worker, training.kubeflow.org/job-name: pytorchjob, training.kubeflow.org/operator-name: pytorchjob-controller, training.kubeflow.org/replica-index: '0',
    training.kubeflow.org/replica-type: worker}
- op: add
  path: /metadata/annotations
  value: {rallypoint.dev/node: worker-0, sidecar.istio.io/rewriteAppHTTPProbers: 'false', traffic.sidecar.istio.io/excludeInboundPorts: '29413', traffic.sidecar.istio.io/excludeOutboundPorts: '29410'}
- op: add
  path: /spec/containers
  value:
  - command: [/rallypoint/busybox, sh, /rallypoint/start.sh, python, -c, 'import torch, torch.distributed as dist

        dist.init_process_group("gloo")

        dist.all_reduce(total := torch.ones(1))

        print(f"rank {dist.get_rank()} counts {total.item():.0f} ranks", flush=True)

        dist.destroy_process_group()

        ']
    env:
    - {name: RALLYPOINT_HOOK_DIR, value: /rallypoint}
    - {name: MASTER_PORT, value: '23456'}
    - {name: MASTER_ADDR, value: pytorchjob-master-0}
    - {name: PET_MASTER_PORT, value: '23456'}
    - {name: PET_MASTER_ADDR, value: pytorchjob-master-0}
    - {name: WORLD_SIZE, value: '2'}
    - {name: RANK, value: '1'}
    - {name: PET_NODE_RANK, value: '1'}
    - {name: PET_NNODES, value: '2'}
    image: pytorch/pytorch:2.7.1-cuda12.6-cudnn9-runtime
    name: pytorch
    terminationMessagePolicy: FallbackToLogsOnError
    volumeMounts:
    - {mountPath: /rallypoint, name: rallypoint-hook, readOnly: true}
- op: add
  path: /spec/initContainers
  value:
  - args: [sidecar, --listen, '127.0.0.1:29412', --shards, 'pytorchjob-abc75-store-0.pytorchjob-abc75-store:29410', --metrics-host, '::', --metrics-port, '29413',
      --follow-attempts, --node, worker-0, --hook-dir, /rallypoint]
    env:
    - name: RALLYPOINT_PASSWORD
      valueFrom:
        secretKeyRef: {key: password, name: pytorchjob-abc75-store-4864a51f}
    image: rallypoint:test
    imagePullPolicy: IfNotPresent
    lifecycle:
      postStart:
        exec:
          command: [busybox, sh, -c, 'for try in `seq 6000`; do for file in /rallypoint/*.sock; do [ -S $file ] && exit; done; sleep 0.02; done; exit 1']
    name: rallypoint
    ports:
    - {containerPort: 29413, name: rp-metrics}
    readinessProbe:
      failureThreshold: 2
      httpGet: {path: /readyz, port: 29413}
      periodSeconds: 2
      timeoutSeconds: 5
    resources:
      limits: {memory: 256Mi}
      requests: {cpu: 20m, memory: 64Mi}
    restartPolicy: Always
    securityContext:
      allowPrivilegeEscalation: false
      capabilities:
        drop: [ALL]
      readOnlyRootFilesystem: true
      runAsNonRoot: true
      seccompProfile: {type: RuntimeDefault}
    terminationMessagePolicy: FallbackToLogsOnError
    volumeMounts:
    - {mountPath: /rallypoint, name: rallypoint-hook}
- op: add
  path: /spec/volumes
  value:
  - emptyDir: {}
    name: rallypoint-hook
