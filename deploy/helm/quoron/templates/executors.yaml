{{- range $key, $given := .Values.executors }}
{{- $pool := mergeOverwrite (deepCopy $.Values.executorDefaults) $given }}
{{- $group := $pool.group | default $key }}
{{- if not (or $pool.allowCommands $pool.allowHttp) }}
{{- fail (printf "executors.%s would run nothing: set allowCommands or allowHttp" $key) }}
{{- end }}
{{- if gt (int $pool.autoscaling.min) (int $pool.autoscaling.max) }}
{{- fail (printf "executors.%s.autoscaling.min is above max" $key) }}
{{- end }}
{{- $metadata := include "quoron.metadata" (list $ (printf "executor-%s" $key) "executor") }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- $metadata | nindent 2 }}
spec:
  {{- if not $pool.autoscaling.enabled }}
  replicas: {{ int $pool.replicas }}
  {{- end }}
  selector:
    matchLabels:
      {{- include "quoron.selector" (list $ "executor") | nindent 6 }}
      quoron-pool: {{ quote $key }}
  template:
    metadata:
      labels:
        {{- include "quoron.labels" (list $ "executor") | nindent 8 }}
        quoron-pool: {{ quote $key }}
    spec:
      {{- include "quoron.pod" $ | nindent 6 }}
      {{- with $pool.serviceAccountName }}
      serviceAccountName: {{ quote . }}
      {{- else }}
      automountServiceAccountToken: false
      {{- end }}
      # On SIGTERM it takes no new work, and exits once what it runs has ended.
      terminationGracePeriodSeconds: {{ int64 $pool.drainSeconds }}
      nodeSelector: {{ toJson $pool.nodeSelector }}
      tolerations: {{ toJson $pool.tolerations }}
      {{- if $pool.image }}
      initContainers:
        - name: lend-executor
          {{- include "quoron.container" $ | nindent 10 }}
          command: [cp, /usr/local/bin/quoron-executor, /var/lib/quoron/]
          volumeMounts: [{name: data, mountPath: /var/lib/quoron}]
      {{- end }}
      containers:
        - name: executor
          {{- if $pool.image }}
          image: {{ quote $pool.image }}
          imagePullPolicy: {{ $.Values.image.pullPolicy }}
          {{- include "quoron.restricted" $ | nindent 10 }}
          command: [/var/lib/quoron/quoron-executor]
          {{- else }}
          {{- include "quoron.container" $ | nindent 10 }}
          command: [quoron-executor]
          {{- end }}
          terminationMessagePolicy: FallbackToLogsOnError
          ports: [{name: metrics, containerPort: 7421}]
          resources: {{ toJson $pool.resources }}
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 3
          env:
            - name: QUORON_SERVER
              valueFrom:
                configMapKeyRef: {name: {{ include "quoron.name" $ }}-addresses, key: servers}
            {{- include "quoron.secretEnv" (list "QUORON_TOKEN" ($pool.tokenSecret | default (include "quoron.secret" $)) "executor-token") | nindent 12 }}
            - {name: QUORON_NAMESPACE, value: {{ quote $pool.namespace }}}
            - {name: QUORON_GROUP, value: {{ quote $group }}}
            - {name: QUORON_SLOTS, value: {{ int $pool.slots | quote }}}
            - {name: QUORON_DATA_DIR, value: /var/lib/quoron/data}
            - {name: QUORON_METRICS_LISTEN, value: "0.0.0.0:7421"}
            - {name: QUORON_ALLOW_COMMANDS, value: {{ quote $pool.allowCommands }}}
            {{- with $pool.allowHttp }}
            - {name: QUORON_ALLOW_HTTP, value: {{ join "," . | quote }}}
            {{- end }}
            {{- if $pool.jobSecret }}
            - {name: QUORON_SECRETS_DIR, value: /etc/quoron/secrets}
            {{- end }}
            {{- include "quoron.commonEnv" (list $ $.Values.tls.mutual) | nindent 12 }}
            {{- with $pool.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          volumeMounts:
            - {name: data, mountPath: /var/lib/quoron}
            - {name: tmp, mountPath: /tmp}
            - {name: tls, mountPath: /etc/quoron/tls, readOnly: true}
            {{- if $pool.jobSecret }}
            - {name: secrets, mountPath: /etc/quoron/secrets, readOnly: true}
            {{- end }}
      volumes:
        - {name: data, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
        {{- include "quoron.clientTlsVolume" $ | nindent 8 }}
        {{- with $pool.jobSecret }}
        - {name: secrets, secret: {secretName: {{ quote . }}}}
        {{- end }}
{{- if $pool.autoscaling.enabled }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  {{- $metadata | nindent 2 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ (fromYaml $metadata).name }}}
  minReplicas: {{ int $pool.autoscaling.min }}
  maxReplicas: {{ int $pool.autoscaling.max }}
  metrics:
    - type: External
      external:
        metric:
          name: quoron_group_desired_executors
          selector:
            matchLabels: {namespace: {{ quote $pool.namespace }}, group: {{ quote $group }}}
        target: {type: AverageValue, averageValue: "1"}
{{- end }}
{{- end }}
