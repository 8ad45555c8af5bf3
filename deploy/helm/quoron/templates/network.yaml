{{- with .Values.ingress }}
{{- if .enabled }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "quoron.metadata" (list $ "" "client") | nindent 2 }}
  annotations: {{ toJson .annotations }}
spec:
  {{- with .className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  # Tokens must not cross the network unencrypted. Without a Secret, the controller uses its own certificate.
  tls: [{hosts: [{{ quote .host }}]{{ with .tlsSecret }}, secretName: {{ quote . }}{{ end }}}]
  rules:
    - host: {{ quote .host }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service: {name: {{ include "quoron.name" $ }}, port: {name: quoron}}
{{- end }}
{{- end }}
{{- if .Values.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "quoron.metadata" (list . "" "node") | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "quoron.release" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 7420}, {port: 7421}]
      from:
        - podSelector:
            matchLabels: {{- include "quoron.release" . | nindent 14 }}
        {{- with .Values.networkPolicy.from }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
{{- end }}
