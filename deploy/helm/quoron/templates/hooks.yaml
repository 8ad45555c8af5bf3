{{- $name := include "quoron.name" . }}
{{- $running := dig "spec" "replicas" 0 (lookup "apps/v1" "StatefulSet" .Release.Namespace $name) }}
{{- /* Where nothing can be looked up, as under Argo CD, it runs at each upgrade, and mostly does nothing. */}}
{{- if and (not .Values.maintenance) (or (gt (int $running) (int .Values.replicas)) (and (not $running) .Release.IsUpgrade)) }}
# Takes nodes out of the cluster before their pods go. If it fails, nothing is scaled.
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "quoron.metadata" (list . "shrink" "task") | nindent 2 }}
  annotations:
    helm.sh/hook: pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 2
  template:
    metadata:
      labels: {{- include "quoron.labels" (list . "task") | nindent 8 }}
    spec: {{- include "quoron.task" (list . (list "cluster" "remove" "--all-but" (include "quoron.peers" .)) nil) | nindent 6 }}
{{- end }}
{{- if and .Values.jobs (not .Values.maintenance) }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "quoron.metadata" (list . "jobs" "task") | nindent 2 }}
data:
  jobs.json: {{ toPrettyJson .Values.jobs | quote }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "quoron.metadata" (list . "apply" "task") | nindent 2 }}
  annotations:
    helm.sh/hook: post-install,post-upgrade,post-rollback
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 2
  template:
    metadata:
      labels: {{- include "quoron.labels" (list . "task") | nindent 8 }}
    {{- $arguments := concat (list "apply" "--file" "/files/jobs.json") (ternary (list "--prune") list .Values.pruneJobs) }}
    spec: {{- include "quoron.task" (list . $arguments (dict "configMap" (dict "name" (printf "%s-jobs" $name)))) | nindent 6 }}
{{- end }}
---
# `helm test`: a job must fire, reach an executor once, and be found in the history.
apiVersion: v1
kind: Pod
metadata:
  {{- include "quoron.metadata" (list . "test" "task") | nindent 2 }}
  annotations:
    helm.sh/hook: test
spec: {{- include "quoron.task" (list . (list "bench" "--jobs" "1" "--duration" "2s") nil) | nindent 2 }}
