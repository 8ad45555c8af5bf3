{{- $name := include "quoron.name" . }}
{{- $hasTls := ne .Values.tls.source "none" }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "quoron.metadata" (list . "" "node") | nindent 2 }}
spec:
  serviceName: {{ $name }}-peers
  replicas: {{ .Values.replicas }}
  # No node is ready alone.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "quoron.selector" (list . "node") | nindent 6 }}
  template:
    metadata:
      labels: {{- include "quoron.labels" (list . "node") | nindent 8 }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      {{- include "quoron.pod" . | nindent 6 }}
      automountServiceAccountToken: false
      priorityClassName: {{ .Values.priorityClassName | quote }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      {{- $nodes := dict "matchLabels" (include "quoron.selector" (list . "node") | fromYaml) }}
      {{- $affinity := deepCopy .Values.affinity }}
      {{- if eq .Values.spread "required" }}
      {{- $apart := list (dict "topologyKey" "kubernetes.io/hostname" "labelSelector" $nodes) }}
      {{- $affinity = merge $affinity (dict "podAntiAffinity" (dict "requiredDuringSchedulingIgnoredDuringExecution" $apart)) }}
      {{- end }}
      affinity: {{ toJson $affinity }}
      topologySpreadConstraints:
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - {topologyKey: {{ . }}, maxSkew: 1, whenUnsatisfiable: ScheduleAnyway, labelSelector: {{ toJson $nodes }}}
        {{- end }}
      terminationGracePeriodSeconds: {{ ternary 1 30 .Values.maintenance }}
      containers:
        - name: quoron
          {{- include "quoron.container" . | nindent 10 }}
          terminationMessagePolicy: FallbackToLogsOnError
          ports: [{name: quoron, containerPort: 7420}]
          resources: {{ toJson .Values.resources }}
          {{- if .Values.maintenance }}
          command: [sleep, "2147483647"]
          {{- else }}
          command: [quoron, server]
          # A large state takes a while to load. Liveness ignores the quorum, which a restart would not bring back.
          startupProbe:
            exec: {command: [quoron, health, --alive]}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 300
          livenessProbe:
            exec: {command: [quoron, health, --alive]}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            exec: {command: [quoron, health]}
            periodSeconds: 3
            timeoutSeconds: 3
            failureThreshold: 3
          {{- end }}
          env:
            - name: POD
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            - {name: QUORON_LISTEN, value: "0.0.0.0:7420"}
            - {name: QUORON_ADVERTISE, value: "$(POD).{{ include "quoron.peerDomain" . }}"}
            - name: QUORON_PEERS
              valueFrom:
                configMapKeyRef: {name: {{ $name }}-addresses, key: peers}
            - {name: QUORON_DATA_DIR, value: /var/lib/quoron/data}
            - {name: QUORON_REJOIN, value: "true"}
            - {name: QUORON_HISTORY_AGE, value: {{ .Values.history.age | quote }}}
            - {name: QUORON_HISTORY_BYTES, value: {{ mul (int64 .Values.history.gibibytes) 1073741824 | quote }}}
            - {name: QUORON_PLAINTEXT, value: {{ not $hasTls | quote }}}
            - {name: QUORON_MUTUAL_TLS, value: {{ .Values.tls.mutual | quote }}}
            - {name: QUORON_SECRETS_DIR, value: /etc/quoron/channels}
            # For the probes, and for `kubectl exec`.
            - {name: QUORON_SERVER, value: localhost}
            {{- $secrets := dict "TOKEN" "root-token" "ROOT_TOKEN" "root-token" "EXECUTOR_TOKEN" "executor-token" "METRICS_TOKEN" "metrics-token" "CLUSTER_SECRET" "cluster-secret" }}
            {{- range $variable, $key := $secrets }}
            {{- include "quoron.secretEnv" (list (printf "QUORON_%s" $variable) (include "quoron.secret" $) $key) | nindent 12 }}
            {{- end }}
            {{- include "quoron.commonEnv" (list . true) | nindent 12 }}
            {{- with .Values.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          volumeMounts:
            - {name: data, mountPath: /var/lib/quoron}
            - {name: tls, mountPath: /etc/quoron/tls, readOnly: true}
            - {name: channels, mountPath: /etc/quoron/channels, readOnly: true}
      volumes:
        {{- range $volume, $secret := dict "tls" (ternary (include "quoron.nodeTlsSecret" .) "" $hasTls) "channels" .Values.secrets.channelSecret }}
        - name: {{ $volume }}
          {{ if $secret }}secret: {secretName: {{ quote $secret }}}{{ else }}emptyDir: {}{{ end }}
        {{- end }}
  volumeClaimTemplates:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ .Values.storage.size }}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "quoron.metadata" (list . "" "node") | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "quoron.selector" (list . "node") | nindent 6 }}
