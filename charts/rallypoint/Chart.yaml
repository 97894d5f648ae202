apiVersion: v2
name: rallypoint
description: A rendezvous service for PyTorch jobs that scales and says who is missing
type: application
version: 0.1.0
appVersion: 0.1.0
# Native sidecar containers. The suffix admits vendors' version strings.
kubeVersion: ">=1.29.0-0"
keywords: [pytorch, distributed-training, operator]
