- op: add
  path: /metadata/labels
  value: {rallypoint.dev/component: worker, rallypoint.dev/gang: 63ba64ef9cd6795237760b069a7ac2fb, rallypoint.dev/inject: 'true', rallypoint.dev/job: volcano, rallypoint.dev/role: master,
    volcano.sh/job-name: volcano, volcano.sh/task-index: '0', volcano.sh/task-spec: master}
- op: add
  path: /metadata/annotations
  value: {rallypoint.dev/node: master-0, sidecar.istio.io/rewriteAppHTTPProbers: 'false', traffic.sidecar.istio.io/excludeInboundPorts: '29413', traffic.sidecar.istio.io/excludeOutboundPorts: '29410',
    volcano.sh/job-name: volcano, volcano.sh/job-retry-count: '0', volcano.sh/job-version: '0', volcano.sh/task-index: '0', volcano.sh/task-spec: master}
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
    - {name: MASTER_ADDR, value: volcano-master-0.volcano}
    - {name: MASTER_PORT, value: '23456'}
    - {name: WORLD_SIZE, value: '2'}
    - {name: RANK, value: '0'}
    image: pytorch/pytorch:2.7.1-cuda12.6-cudnn9-runtime
    name: main
    terminationMessagePolicy: FallbackToLogsOnError
    volumeMounts:
    - {mountPath: /rallypoint, name: rallypoint-hook, readOnly: true}
- op: add
  path: /spec/initContainers
  value:
  - args: [sidecar, --listen, '127.0.0.1:29412', --shards, 'volcano-63ba6-store-0.volcano-63ba6-store:29410', --metrics-host, '::', --metrics-port, '29413', --follow-attempts,
      --node, master-0, --hook-dir, /rallypoint]
    env:
    - name: RALLYPOINT_PASSWORD
      valueFrom:
        secretKeyRef: {key: password, name: volcano-63ba6-store-847d9b3a}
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
  value: {rallypoint.dev/component: worker, rallypoint.dev/gang: 63ba64ef9cd6795237760b069a7ac2fb, rallypoint.dev/inject: 'true', rallypoint.dev/job: volcano, rallypoint.dev/role: worker,
    volcano.sh/job-name: volcano, volcano.sh/task-index: '0', volcano.sh/task-spec: worker}
- op: add
  path: /metadata/annotations
  value: {rallypoint.dev/node: worker-0, sidecar.istio.io/rewriteAppHTTPProbers: 'false', traffic.sidecar.istio.io/excludeInboundPorts: '29413', traffic.sidecar.istio.io/excludeOutboundPorts: '29410',
    volcano.sh/job-name: volcano, volcano.sh/job-retry-count: '0', volcano.sh/job-version: '0', volcano.sh/task-index: '0', volcano.sh/task-spec: worker}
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
    - {name: MASTER_ADDR, value: volcano-master-0.volcano}
    - {name: MASTER_PORT, value: '23456'}
    - {name: WORLD_SIZE, value: '2'}
    - {name: RANK, value: '1'}
    image: pytorch/pytorch:2.7.1-cuda12.6-cudnn9-runtime
    name: main
    terminationMessagePolicy: FallbackToLogsOnError
    volumeMounts:
    - {mountPath: /rallypoint, name: rallypoint-hook, readOnly: true}
- op: add
  path: /spec/initContainers
  value:
  - args: [sidecar, --listen, '127.0.0.1:29412', --shards, 'volcano-63ba6-store-0.volcano-63ba6-store:29410', --metrics-host, '::', --metrics-port, '29413', --follow-attempts,
      --node, worker-0, --hook-dir, /rallypoint]
    env:
    - name: RALLYPOINT_PASSWORD
      valueFrom:
        secretKeyRef: {key: password, name: volcano-63ba6-store-847d9b3a}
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
