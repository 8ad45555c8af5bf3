{{- with .Values.backup }}
{{- if .enabled }}
{{- $claim := .existingClaim | default (printf "%s-backups" (include "quoron.name" $)) }}
apiVersion: batch/v1
kind: CronJob
metadata:
  {{- include "quoron.metadata" (list $ "backup" "task") | nindent 2 }}
spec:
  schedule: {{ quote .schedule }}
  concurrencyPolicy: Forbid
  suspend: {{ $.Values.maintenance }}
  jobTemplate:
    spec:
      backoffLimit: 3
      template:
        metadata:
          labels: {{- include "quoron.labels" (list $ "task") | nindent 12 }}
        {{- $arguments := list "cluster" "backup" "/files" "--keep" (toString (int .keep)) }}
        spec: {{- include "quoron.task" (list $ $arguments (dict "persistentVolumeClaim" (dict "claimName" $claim))) | nindent 10 }}
{{- if not .existingClaim }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "quoron.metadata" (list $ "backups" "task") | nindent 2 }}
  annotations: {helm.sh/resource-policy: keep}
spec:
  accessModes: [ReadWriteOnce]
  {{- with .className }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ .size }}}
---
# The first backup. A claim that waits for its first pod would otherwise keep `helm --wait` waiting until the night.
{{- if $.Release.IsInstall | or (not (lookup "v1" "PersistentVolumeClaim" $.Release.Namespace $claim)) }}
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "quoron.metadata" (list $ (printf "first-backup-%s" (toJson $.Values | print $.Chart.Version | sha256sum | trunc 6)) "task") | nindent 2 }}
spec:
  template:
    metadata:
      labels: {{- include "quoron.labels" (list $ "task") | nindent 8 }}
    spec: {{- include "quoron.task" (list $ $arguments (dict "persistentVolumeClaim" (dict "claimName" $claim))) | nindent 6 }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
