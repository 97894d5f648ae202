- op: add
  path: /metadata/labels
  value: {batch.kubernetes.io/job-completion-index: '0', batch.kubernetes.io/job-name: trainjob-node-0, jobset.sigs.k8s.io/global-replicas: '1', jobset.sigs.k8s.io/job-global-index: '0',
    jobset.sigs.k8s.io/job-index: '0', jobset.sigs.k8s.io/jobset-name: trainjob, jobset.sigs.k8s.io/jobset-uid: uid-jobset-trainjob, jobset.sigs.k8s.io/replicatedjob-name: node,
    jobset.sigs.k8s.io/replicatedjob-replicas: '1', jobset.sigs.k8s.io/restart-attempt: '0', rallypoint.dev/component: worker, rallypoint.dev/gang: b763c5cffce7cb2e29e38d0bd5a9889e,
    rallypoint.dev/inject: 'true', rallypoint.dev/job: trainjob, rallypoint.dev/role: node-0}
- op: add
  path: /metadata/annotations
  value: {batch.kubernetes.io/job-completion-index: '0', jobset.sigs.k8s.io/global-replicas: '1', jobset.sigs.k8s.io/job-global-index: '0', jobset.sigs.k8s.io/job-index: '0',
    jobset.sigs.k8s.io/jobset-name: trainjob, jobset.sigs.k8s.io/jobset-uid: uid-jobset-trainjob, jobset.sigs.k8s.io/replicatedjob-name: node, jobset.sigs.k8s.io/replicatedjob-replicas: '1',
    jobset.sigs.k8s.io/restart-attempt: '0', rallypoint.dev/node: node-0-0, sidecar.istio.io/rewriteAppHTTPProbers: 'false', traffic.sidecar.istio.io/excludeInboundPorts: '29413',
    traffic.sidecar.istio.io/excludeOutboundPorts: '29410'}
- op: add
  path: /spec/containers
  value:
  - command: [/rallypoint/busybox, sh, /rallypoint/start.sh, torchrun, --no-python, python, -c, 'import torch, torch.distributed as dist

        dist.init_process_group("gloo")

        dist.all_reduce(total := torch.ones(1))

        print(f"rank {dist.get_rank()} counts {total.item():.0f} ranks", flush=True)

        dist.destroy_process_group()

        ']
    env:
    - {name: RALLYPOINT_HOOK_DIR, value: /rallypoint}
    - {name: RALLYPOINT_ATTEMPT, value: '0'}
    - {name: PET_NNODES, value: '2'}
    - {name: PET_NPROC_PER_NODE, value: '1'}
    - name: PET_NODE_RANK
      valueFrom:
        fieldRef: {fieldPath: 'metadata.annotations[''batch.kubernetes.io/job-completion-index'']'}
    - {name: PET_MASTER_ADDR, value: trainjob-node-0-0.trainjob}
    - {name: PET_MASTER_PORT, value: '29500'}
    - name: JOB_COMPLETION_INDEX
      valueFrom:
        fieldRef: {fieldPath: 'metadata.labels[''batch.kubernetes.io/job-completion-index'']'}
    image: pytorch/pytorch:2.7.1-cuda12.6-cudnn9-runtime
    name: node
    terminationMessagePolicy: FallbackToLogsOnError
    volumeMounts:
    - {mountPath: /rallypoint, name: rallypoint-hook, readOnly: true}
- op: add
  path: /spec/initContainers
  value:
  - args: [sidecar, --listen, '127.0.0.1:29412', --shards, 'trainjob-b763c-store-0.trainjob-b763c-store:29410', --metrics-host, '::', --metrics-port, '29413', --follow-attempts,
      --node, node-0-0, --hook-dir, /rallypoint]
    env:
    - name: RALLYPOINT_PASSWORD
      valueFrom:
        secretKeyRef: {key: password, name: trainjob-b763c-store-fe45aa18}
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
  value: {batch.kubernetes.io/job-completion-index: '1', batch.kubernetes.io/job-name: trainjob-node-0, jobset.sigs.k8s.io/global-replicas: '1', jobset.sigs.k8s.io/job-global-index: '0',
    jobset.sigs.k8s.io/job-index: '0', jobset.sigs.k8s.io/jobset-name: trainjob, jobset.sigs.k8s.io/jobset-uid: uid-jobset-trainjob, jobset.sigs.k8s.io/replicatedjob-name: node,
    jobset.sigs.k8s.io/replicatedjob-replicas: '1', jobset.sigs.k8s.io/restart-attempt: '0', rallypoint.dev/component: worker, rallypoint.dev/gang: b763c5cffce7cb2e29e38d0bd5a9889e,
    rallypoint.dev/inject: 'true', rallypoint.dev/job: trainjob, rallypoint.dev/role: node-0}
- op: add
  path: /metadata/annotations
  value: {batch.kubernetes.io/job-completion-index: '1', jobset.sigs.k8s.io/global-replicas: '1', jobset.sigs.k8s.io/job-global-index: '0', jobset.sigs.k8s.io/job-index: '0',
    jobset.sigs.k8s.io/jobset-name: trainjob, jobset.sigs.k8s.io/jobset-uid: uid-jobset-trainjob, jobset.sigs.k8s.io/replicatedjob-name: node, jobset.sigs.k8s.io/replicatedjob-replicas: '1',
    jobset.sigs.k8s.io/restart-attempt: '0', rallypoint.dev/node: node-0-1, sidecar.istio.io/rewriteAppHTTPProbers: 'false', traffic.sidecar.istio.io/excludeInboundPorts: '29413',
    traffic.sidecar.istio.io/excludeOutboundPorts: '29410'}
- op: add
  path: /spec/containers
  value:
  - command: [/rallypoint/busybox, sh, /rallypoint/start.sh, torchrun, --no-python, python, -c, 'import torch, torch.distributed as dist

        dist.init_process_group("gloo")

        dist.all_reduce(total := torch.ones(1))

        print(f"rank {dist.get_rank()} counts {total.item():.0f} ranks", flush=True)

        dist.destroy_process_group()

        ']
    env:
    - {name: RALLYPOINT_HOOK_DIR, value: /rallypoint}
    - {name: RALLYPOINT_ATTEMPT, value: '0'}
    - {name: PET_NNODES, value: '2'}
    - {name: PET_NPROC_PER_NODE, value: '1'}
    - name: PET_NODE_RANK
      valueFrom:
        fieldRef: {fieldPath: 'metadata.annotations[''batch.kubernetes.io/job-completion-index'']'}
    - {name: PET_MASTER_ADDR, value: trainjob-node-0-0.trainjob}
    - {name: PET_MASTER_PORT, value: '29500'}
    - name: JOB_COMPLETION_INDEX
      valueFrom:
        fieldRef: {fieldPath: 'metadata.labels[''batch.kubernetes.io/job-completion-index'']'}
    image: pytorch/pytorch:2.7.1-cuda12.6-cudnn9-runtime
    name: node
    terminationMessagePolicy: FallbackToLogsOnError
    volumeMounts:
    - {mountPath: /rallypoint, name: rallypoint-hook, readOnly: true}
- op: add
  path: /spec/initContainers
  value:
  - args: [sidecar, --listen, '127.0.0.1:29412', --shards, 'trainjob-b763c-store-0.trainjob-b763c-store:29410', --metrics-host, '::', --metrics-port, '29413', --follow-attempts,
      --node, node-0-1, --hook-dir, /rallypoint]
    env:
    - name: RALLYPOINT_PASSWORD
      valueFrom:
        secretKeyRef: {key: password, name: trainjob-b763c-store-fe45aa18}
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
