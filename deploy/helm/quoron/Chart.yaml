apiVersion: v2
name: quoron
description: A job scheduler cluster that neither loses nor doubles a run
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.29.0-0"
