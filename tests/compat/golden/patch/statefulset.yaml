- op: add
  path: /metadata/labels
  value: {app: stateful, apps.kubernetes.io/pod-index: '0', rallypoint.dev/component: worker, rallypoint.dev/gang: ed4ae5ce2aebbd349cb63f5d25c7503e, rallypoint.dev/inject: 'true',
    rallypoint.dev/job: stateful, rallypoint.dev/role: worker}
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

        import signal; signal.pause()

        ']
    env:
    - {name: RALLYPOINT_HOOK_DIR, value: /rallypoint}
    - {name: MASTER_ADDR, value: stateful-0.stateful}
    - {name: MASTER_PORT, value: '29500'}
    - {name: WORLD_SIZE, value: '2'}
    - name: RANK
      valueFrom:
        fieldRef: {fieldPath: 'metadata.labels[''apps.kubernetes.io/pod-index'']'}
    image: pytorch/pytorch:2.7.1-cuda12.6-cudnn9-runtime
    name: main
    terminationMessagePolicy: FallbackToLogsOnError
    volumeMounts:
    - {mountPath: /rallypoint, name: rallypoint-hook, readOnly: true}
- op: add
  path: /spec/initContainers
  value:
  - args: [sidecar, --listen, '127.0.0.1:29412', --shards, 'stateful-ed4ae-store-0.stateful-ed4ae-store:29410', --metrics-host, '::', --metrics-port, '29413', --follow-attempts,
      --node, worker-0, --hook-dir, /rallypoint]
    env:
    - name: RALLYPOINT_PASSWORD
      valueFrom:
        secretKeyRef: {key: password, name: stateful-ed4ae-store-05e281c0}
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
  value: {app: stateful, apps.kubernetes.io/pod-index: '1', rallypoint.dev/component: worker, rallypoint.dev/gang: ed4ae5ce2aebbd349cb63f5d25c7503e, rallypoint.dev/inject: 'true',
    rallypoint.dev/job: stateful, rallypoint.dev/role: worker}
- op: add
  path: /metadata/annotations
  value: {rallypoint.dev/node: worker-1, sidecar.istio.io/rewriteAppHTTPProbers: 'false', traffic.sidecar.istio.io/excludeInboundPorts: '29413', traffic.sidecar.istio.io/excludeOutboundPorts: '29410'}
- op: add
  path: /spec/containers
  value:
  - command: [/rallypoint/busybox, sh, /rallypoint/start.sh, python, -c, 'import torch, torch.distributed as dist

        dist.init_process_group("gloo")

        dist.all_reduce(total := torch.ones(1))

        print(f"rank {dist.get_rank()} counts {total.item():.0f} ranks", flush=True)

        import signal; signal.pause()

        ']
    env:
    - {name: RALLYPOINT_HOOK_DIR, value: /rallypoint}
    - {name: MASTER_ADDR, value: stateful-0.stateful}
    - {name: MASTER_PORT, value: '29500'}
    - {name: WORLD_SIZE, value: '2'}
    - name: RANK
      valueFrom:
        fieldRef: {fieldPath: 'metadata.labels[''apps.kubernetes.io/pod-index'']'}
    image: pytorch/pytorch:2.7.1-cuda12.6-cudnn9-runtime
    name: main
    terminationMessagePolicy: FallbackToLogsOnError
    volumeMounts:
    - {mountPath: /rallypoint, name: rallypoint-hook, readOnly: true}
- op: add
  path: /spec/initContainers
  value:
  - args: [sidecar, --listen, '127.0.0.1:29412', --shards, 'stateful-ed4ae-store-0.stateful-ed4ae-store:29410', --metrics-host, '::', --metrics-port, '29413', --follow-attempts,
      --node, worker-1, --hook-dir, /rallypoint]
    env:
    - name: RALLYPOINT_PASSWORD
      valueFrom:
        secretKeyRef: {key: password, name: stateful-ed4ae-store-05e281c0}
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
