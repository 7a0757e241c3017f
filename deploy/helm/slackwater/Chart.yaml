apiVersion: v2
name: slackwater
description: A node sidecar that fills idle capacity with revocable work without hurting production
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.32.0-0"
