# The executor as a native sidecar, for a release named quoron in the same namespace.
# A job with `group: shop` and `handler: ping` becomes POST /cgi-bin/ping to the application.
apiVersion: apps/v1
kind: Deployment
metadata: {name: shop}
spec:
  selector:
    matchLabels: {app: shop}
  template:
    metadata:
      labels: {app: shop}
    spec:
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile: {type: RuntimeDefault}
      # Long enough for the application to finish the runs that it has.
      terminationGracePeriodSeconds: 600
      initContainers:
        - name: executor
          image: quoron:0.1.0
          restartPolicy: Always
          command: [quoron-executor, --forward, "http://127.0.0.1:8080/cgi-bin", --health-url, "http://127.0.0.1:8080/ready"]
          securityContext: &restricted {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          env:
            - {name: QUORON_SERVER, value: quoron}
            - {name: QUORON_GROUP, value: shop}
            - {name: QUORON_TLS_CA, value: /etc/quoron/tls/ca.crt}
            - name: QUORON_TOKEN
              valueFrom:
                secretKeyRef: {name: quoron-secrets, key: executor-token}
          volumeMounts:
            - {name: executor, mountPath: /var/lib/quoron}
            - {name: tls, mountPath: /etc/quoron/tls, readOnly: true}
      containers:
        # It stands in for your application, and prints each request's body.
        - name: application
          image: busybox:stable
          securityContext: *restricted
          command:
            - sh
            - -c
            - |
              mkdir -p /tmp/www/cgi-bin && cd /tmp/www && touch ready
              printf '#!/bin/sh\necho "$(head -c $CONTENT_LENGTH)" >/proc/1/fd/1; printf "Status: 200\\r\\n\\r\\npong"' >cgi-bin/ping
              chmod +x cgi-bin/ping
              httpd -f -p 8080 &
              # Kubernetes stops a sidecar only after the application, so this first fails the health check, which ends new work.
              trap 'rm ready; sleep 5; exit' TERM
              wait
      volumes:
        - {name: executor, emptyDir: {}}
        - name: tls
          secret:
            secretName: quoron-tls
            items: [{key: ca.crt, path: ca.crt}]
