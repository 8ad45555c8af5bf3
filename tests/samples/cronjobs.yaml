apiVersion: v1
kind: List
items:
  - apiVersion: batch/v1
    kind: CronJob
    metadata: {name: db.vacuum, namespace: data, labels: {team: data}}
    spec:
      schedule: "0 3 */2 * 0"
      timeZone: Europe/Berlin
      concurrencyPolicy: Forbid
      startingDeadlineSeconds: 300
      suspend: true
      jobTemplate:
        spec:
          activeDeadlineSeconds: 3600
          backoffLimit: 2
          template:
            spec:
              restartPolicy: Never
              securityContext: {}
              volumes: [{name: scratch, emptyDir: {}}]
              containers:
                - name: vacuum
                  image: registry.example.com/tools/postgres:16
                  command: [vacuumdb]
                  args: ["--dbname=$(DATABASE)", "$$(DATABASE)"]
                  env:
                    - {name: DATABASE, value: orders}
                    - name: PGPASSWORD
                      valueFrom:
                        secretKeyRef: {name: database, key: password}
                  resources:
                    requests: {cpu: 500m}
                    limits: {memory: 1Gi}
  - {apiVersion: v1, kind: ConfigMap, metadata: {name: settings}}
---
kind: CronJob
metadata: {name: ping}
spec:
  schedule: "@hourly"
  jobTemplate: {spec: {template: {spec: {containers: [{image: pinger, args: [--once]}]}}}}
