{{- $name := include "quoron.name" . }}
{{- $running := dig "spec" "replicas" 0 (lookup "apps/v1" "StatefulSet" .Release.Namespace $name) }}
{{- if not .Values.maintenance }}
# Takes nodes out of the cluster before their pods go. If it fails, nothing is scaled.
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "quoron.metadata" (list . "shrink" "task") | nindent 2 }}
  annotations:
    # A rollback runs the hooks of the revision that it goes back to. An upgrade that does not shrink must not need a quorum.
    helm.sh/hook: pre-rollback{{ if gt (int $running) (int .Values.replicas) }},pre-upgrade{{ end }}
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
