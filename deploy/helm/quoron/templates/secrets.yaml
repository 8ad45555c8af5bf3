{{- $name := include "quoron.name" . }}
{{- if not .Values.secrets.existingSecret }}
{{- $kept := (lookup "v1" "Secret" .Release.Namespace (include "quoron.secret" .)).data | default dict }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "quoron.metadata" (list . "secrets" "node") | nindent 2 }}
  # The volumes outlive the release, and clients still hold these.
  annotations: {helm.sh/resource-policy: keep}
data:
  {{- range list "cluster-secret" "root-token" "executor-token" "metrics-token" }}
  {{ . }}: {{ get $kept . | default (randAlphaNum 40 | b64enc) | quote }}
  {{- end }}
{{- end }}
{{- $names := include "quoron.certificateNames" . | fromJsonArray }}
{{- $certificates := dict "tls" $names "client-tls" (list (printf "%s-client" $name)) }}
{{- if eq .Values.tls.source "generated" }}
{{- /* The authority's key is thrown away, so the two certificates are kept, or made again, together. */}}
{{- $kept := dict }}
{{- range $suffix, $_ := $certificates }}
{{- with (lookup "v1" "Secret" $.Release.Namespace (printf "%s-%s" $name $suffix)).data }}
{{- $_ := set $kept $suffix . }}
{{- end }}
{{- end }}
{{- $authority := eq (len $kept) 2 | ternary "" "new" }}
{{- if $authority }}
{{- $authority = genCA (printf "%s-authority" $name) 3650 }}
{{- end }}
{{- range $suffix, $names := $certificates }}
---
apiVersion: v1
kind: Secret
type: kubernetes.io/tls
metadata:
  {{- include "quoron.metadata" (list $ $suffix "node") | nindent 2 }}
  annotations: {helm.sh/resource-policy: keep}
{{- if $authority }}
{{- $certificate := genSignedCert (first $names) nil $names 3650 $authority }}
data:
  ca.crt: {{ b64enc $authority.Cert }}
  tls.crt: {{ b64enc $certificate.Cert }}
  tls.key: {{ b64enc $certificate.Key }}
{{- else }}
data: {{ get $kept $suffix | toJson }}
{{- end }}
{{- end }}
{{- else if eq .Values.tls.source "cert-manager" }}
{{- range $suffix, $names := $certificates }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "quoron.metadata" (list $ $suffix "node") | nindent 2 }}
spec:
  secretName: {{ $name }}-{{ $suffix }}
  dnsNames: {{ toJson $names }}
  usages: [digital signature, client auth{{ if eq $suffix "tls" }}, server auth{{ end }}]
  privateKey: {algorithm: ECDSA, size: 256}
  issuerRef: {{ toJson $.Values.tls.issuerRef }}
{{- end }}
{{- end }}
