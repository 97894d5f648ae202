- op: add
  path: /metadata/labels
  value: {batch.kubernetes.io/job-completion-index: '0', batch.kubernetes.io/job-name: indexed, rallypoint.dev/component: worker, rallypoint.dev/gang: 5087dde4ae0c5920b63438689bbe6dc7,
    rallypoint.dev/inject: 'true', rallypoint.dev/job: indexed, rallypoint.dev/role: worker}
- op: add
  path: /metadata/annotations
  value: {batch.kubernetes.io/job-completion-index: '0', rallypoint.dev/node: worker-0, rallypoint.dev/shards: '2', sidecar.istio.io/rewriteAppHTTPProbers: 'false',
    traffic.sidecar.istio.io/excludeInboundPorts: '29413', traffic.sidecar.istio.io/excludeOutboundPorts: '29410'}
- op: add
  path: /spec/containers
  value:
  - command: [/rallypoint/busybox, sh, /rallypoint/start.sh, torchrun, --nnodes=2, --nproc-per-node=1, --node-rank=$(JOB_COMPLETION_INDEX), --master-addr=indexed-0.indexed,
      --master-port=29500, --no-python, python, -c, 'import torch, torch.distributed as dist

        dist.init_process_group("gloo")

        dist.all_reduce(total := torch.ones(1))

        print(f"rank {dist.get_rank()} counts {total.item():.0f} ranks", flush=True)

        dist.destroy_process_group()

        ']
    env:
    - {name: RALLYPOINT_HOOK_DIR, value: /rallypoint}
    - name: JOB_COMPLETION_INDEX
      valueFrom:
        fieldRef: {fieldPath: 'metadata.labels[''batch.kubernetes.io/job-completion-index'']'}
    image: pytorch/pytorch:2.7.1-cuda12.6-cudnn9-runtime
    name: main
    terminationMessagePolicy: FallbackToLogsOnError
    volumeMounts:
    - {mountPath: /rallypoint, name: rallypoint-hook, readOnly: true}
- op: add
  path: /spec/initContainers
  value:
  - args: [sidecar, --listen, '127.0.0.1:29412', --shards, 'indexed-5087d-store-0.indexed-5087d-store:29410,indexed-5087d-store-1.indexed-5087d-store:29410', --metrics-host,
      '::', --metrics-port, '29413', --follow-attempts, --node, worker-0, --hook-dir, /rallypoint]
    env:
    - name: RALLYPOINT_PASSWORD
      valueFrom:
        secretKeyRef: {key: password, name: indexed-5087d-store-70fe4040}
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
  value: {batch.kubernetes.io/job-completion-index: '1', batch.kubernetes.io/job-name: indexed, rallypoint.dev/component: worker, rallypoint.dev/gang: 5087dde4ae0c5920b63438689bbe6dc7,
    rallypoint.dev/inject: 'true', rallypoint.dev/job: indexed, rallypoint.dev/role: worker}
- op: add
  path: /metadata/annotations
  value: {batch.kubernetes.io/job-completion-index: '1', rallypoint.dev/node: worker-1, rallypoint.dev/shards: '2', sidecar.istio.io/rewriteAppHTTPProbers: 'false',
    traffic.sidecar.istio.io/excludeInboundPorts: '29413', traffic.sidecar.istio.io/excludeOutboundPorts: '29410'}
- op: add
  path: /spec/containers
  value:
  - command: [/rallypoint/busybox, sh, /rallypoint/start.sh, torchrun, --nnodes=2, --nproc-per-node=1, --node-rank=$(JOB_COMPLETION_INDEX), --master-addr=indexed-0.indexed,
      --master-port=29500, --no-python, python, -c, 'import torch, torch.distributed as dist

        dist.init_process_group("gloo")

        dist.all_reduce(total := torch.ones(1))

        print(f"rank {dist.get_rank()} counts {total.item():.0f} ranks", flush=True)

        dist.destroy_process_group()

        ']
    env:
    - {name: RALLYPOINT_HOOK_DIR, value: /rallypoint}
    - name: JOB_COMPLETION_INDEX
      valueFrom:
        fieldRef: {fieldPath: 'metadata.labels[''batch.kubernetes.io/job-completion-index'']'}
    image: pytorch/pytorch:2.7.1-cuda12.6-cudnn9-runtime
    name: main
    terminationMessagePolicy: FallbackToLogsOnError
    volumeMounts:
    - {mountPath: /rallypoint, name: rallypoint-hook, readOnly: true}
- op: add
  path: /spec/initContainers
  value:
  - args: [sidecar, --listen, '127.0.0.1:29412', --shards, 'indexed-5087d-store-0.indexed-5087d-store:29410,indexed-5087d-store-1.indexed-5087d-store:29410', --metrics-host,
      '::', --metrics-port, '29413', --follow-attempts, --node, worker-1, --hook-dir, /rallypoint]
    env:
    - name: RALLYPOINT_PASSWORD
      valueFrom:
        secretKeyRef: {key: password, name: indexed-5087d-store-70fe4040}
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
