- op: add
  path: /metadata/labels
  value: {batch.kubernetes.io/job-completion-index: '0', batch.kubernetes.io/job-name: jobset-workers-0, jobset.sigs.k8s.io/global-replicas: '2', jobset.sigs.k8s.io/job-global-index: '0',
    jobset.sigs.k8s.io/job-index: '0', jobset.sigs.k8s.io/jobset-name: jobset, jobset.sigs.k8s.io/jobset-uid: uid-jobset-jobset, jobset.sigs.k8s.io/replicatedjob-name: workers,
    jobset.sigs.k8s.io/replicatedjob-replicas: '2', jobset.sigs.k8s.io/restart-attempt: '0', rallypoint.dev/component: worker, rallypoint.dev/gang: 5eef7e8c81278504151b3fda6bb41a13,
    rallypoint.dev/inject: 'true', rallypoint.dev/job: jobset, rallypoint.dev/role: workers-0}
- op: add
  path: /metadata/annotations
  value: {batch.kubernetes.io/job-completion-index: '0', jobset.sigs.k8s.io/global-replicas: '2', jobset.sigs.k8s.io/job-global-index: '0', jobset.sigs.k8s.io/job-index: '0',
    jobset.sigs.k8s.io/jobset-name: jobset, jobset.sigs.k8s.io/jobset-uid: uid-jobset-jobset, jobset.sigs.k8s.io/replicatedjob-name: workers, jobset.sigs.k8s.io/replicatedjob-replicas: '2',
    jobset.sigs.k8s.io/restart-attempt: '0', rallypoint.dev/node: workers-0-0, sidecar.istio.io/rewriteAppHTTPProbers: 'false', traffic.sidecar.istio.io/excludeInboundPorts: '29413',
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
    - {name: PET_MASTER_ADDR, value: jobset-workers-0-0.jobset}
    - {name: PET_MASTER_PORT, value: '29500'}
    - name: PET_NODE_RANK
      valueFrom:
        fieldRef: {fieldPath: 'metadata.labels[''jobset.sigs.k8s.io/job-global-index'']'}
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
  - args: [sidecar, --listen, '127.0.0.1:29412', --shards, 'jobset-5eef7-store-0.jobset-5eef7-store:29410', --metrics-host, '::', --metrics-port, '29413', --follow-attempts,
      --node, workers-0-0, --hook-dir, /rallypoint]
    env:
    - name: RALLYPOINT_PASSWORD
      valueFrom:
        secretKeyRef: {key: password, name: jobset-5eef7-store-e65b2435}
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
  value: {batch.kubernetes.io/job-completion-index: '0', batch.kubernetes.io/job-name: jobset-workers-1, jobset.sigs.k8s.io/global-replicas: '2', jobset.sigs.k8s.io/job-global-index: '1',
    jobset.sigs.k8s.io/job-index: '1', jobset.sigs.k8s.io/jobset-name: jobset, jobset.sigs.k8s.io/jobset-uid: uid-jobset-jobset, jobset.sigs.k8s.io/replicatedjob-name: workers,
    jobset.sigs.k8s.io/replicatedjob-replicas: '2', jobset.sigs.k8s.io/restart-attempt: '0', rallypoint.dev/component: worker, rallypoint.dev/gang: 5eef7e8c81278504151b3fda6bb41a13,
    rallypoint.dev/inject: 'true', rallypoint.dev/job: jobset, rallypoint.dev/role: workers-1}
- op: add
  path: /metadata/annotations
  value: {batch.kubernetes.io/job-completion-index: '0', jobset.sigs.k8s.io/global-replicas: '2', jobset.sigs.k8s.io/job-global-index: '1', jobset.sigs.k8s.io/job-index: '1',
    jobset.sigs.k8s.io/jobset-name: jobset, jobset.sigs.k8s.io/jobset-uid: uid-jobset-jobset, jobset.sigs.k8s.io/replicatedjob-name: workers, jobset.sigs.k8s.io/replicatedjob-replicas: '2',
    jobset.sigs.k8s.io/restart-attempt: '0', rallypoint.dev/node: workers-1-0, sidecar.istio.io/rewriteAppHTTPProbers: 'false', traffic.sidecar.istio.io/excludeInboundPorts: '29413',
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
    - {name: PET_MASTER_ADDR, value: jobset-workers-0-0.jobset}
    - {name: PET_MASTER_PORT, value: '29500'}
    - name: PET_NODE_RANK
      valueFrom:
        fieldRef: {fieldPath: 'metadata.labels[''jobset.sigs.k8s.io/job-global-index'']'}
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
  - args: [sidecar, --listen, '127.0.0.1:29412', --shards, 'jobset-5eef7-store-0.jobset-5eef7-store:29410', --metrics-host, '::', --metrics-port, '29413', --follow-attempts,
      --node, workers-1-0, --hook-dir, /rallypoint]
    env:
    - name: RALLYPOINT_PASSWORD
      valueFrom:
        secretKeyRef: {key: password, name: jobset-5eef7-store-e65b2435}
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
