- op: add
  path: /metadata/labels
  value: {rallypoint.dev/component: worker, rallypoint.dev/gang: 4a49acf8a6bd727728495d1e541a8408, rallypoint.dev/inject: 'true', rallypoint.dev/job: train, rallypoint.dev/role: worker}
- op: add
  path: /metadata/annotations
  value: {batch.kubernetes.io/job-completion-index: '0', rallypoint.dev/containers: second, rallypoint.dev/node: worker-0, rallypoint.dev/rpc-channels: basic, rallypoint.dev/rpc-max-concurrent-dials: '7',
    rallypoint.dev/rpc-transports: uv, rallypoint.dev/shards: '3', rallypoint.dev/sidecar: '{"resources": {"requests": {"cpu": "1"}}}', rallypoint.dev/store: '{"shards":
      2}', sidecar.istio.io/rewriteAppHTTPProbers: 'false', traffic.sidecar.istio.io/excludeInboundPorts: '29413', traffic.sidecar.istio.io/excludeOutboundPorts: '29410'}
- op: add
  path: /spec/containers
  value:
  - command: [torchrun, train.py]
    image: pytorch
    name: main
  - env:
    - {name: RALLYPOINT_HOOK_DIR, value: /rallypoint}
    - {name: RALLYPOINT_RPC_TRANSPORTS, value: uv}
    - {name: RALLYPOINT_RPC_CHANNELS, value: basic}
    - {name: RALLYPOINT_RPC_MAX_CONCURRENT_DIALS, value: '7'}
    - {name: PYTHONUSERBASE, value: /rallypoint/userbase}
    image: pytorch
    name: second
    terminationMessagePolicy: FallbackToLogsOnError
    volumeMounts:
    - {mountPath: /rallypoint, name: rallypoint-hook, readOnly: true}
- op: add
  path: /spec/initContainers
  value:
  - args: [sidecar, --listen, '127.0.0.1:29412', --shards, 'train-4a49a-store-0.train-4a49a-store:29410,train-4a49a-store-1.train-4a49a-store:29410,train-4a49a-store-2.train-4a49a-store:29410',
      --metrics-host, '::', --metrics-port, '29413', --follow-attempts, --node, worker-0, --hook-dir, /rallypoint]
    env:
    - name: RALLYPOINT_PASSWORD
      valueFrom:
        secretKeyRef: {key: password, name: train-4a49a-store-236072ab}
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
      requests: {cpu: '1'}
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
