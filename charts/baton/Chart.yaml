apiVersion: v2
name: baton
description: Serves ONNX models, and hands traffic from one version to the next without dropping a request
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
keywords: [inference, onnx, operator]
