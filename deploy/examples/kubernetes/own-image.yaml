# The executor copied into an application's own image, to run that image's commands for jobs with `group: reports`.
# It is for a release named quoron in the same namespace. The chart's `executors.NAME.image` does the same.
apiVersion: apps/v1
kind: Deployment
metadata: {name: reports}
spec:
  selector:
    matchLabels: {app: reports}
  template:
    metadata:
      labels: {app: reports}
    spec:
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile: {type: RuntimeDefault}
      # On SIGTERM the executor finishes what it runs.
      terminationGracePeriodSeconds: 3600
      initContainers:
        - name: lend-executor
          image: quoron:0.1.0
          command: [cp, /usr/local/bin/quoron-executor, /var/lib/quoron/]
          securityContext: &restricted {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          volumeMounts: [{name: executor, mountPath: /var/lib/quoron}]
      containers:
        - name: application
          # Yours, with any C library or none.
          image: busybox:stable
          command: [/var/lib/quoron/quoron-executor, --allow-commands, --data-dir, /var/lib/quoron/data]
          securityContext: *restricted
          env:
            - {name: QUORON_SERVER, value: quoron}
            - {name: QUORON_GROUP, value: reports}
            - {name: QUORON_TLS_CA, value: /etc/quoron/tls/ca.crt}
            - name: QUORON_TOKEN
              valueFrom:
                secretKeyRef: {name: quoron-secrets, key: executor-token}
          volumeMounts:
            - {name: executor, mountPath: /var/lib/quoron}
            - {name: tls, mountPath: /etc/quoron/tls, readOnly: true}
      volumes:
        - {name: executor, emptyDir: {}}
        - name: tls
          secret:
            secretName: quoron-tls
            items: [{key: ca.crt, path: ca.crt}]
