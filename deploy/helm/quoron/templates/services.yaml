apiVersion: v1
kind: Service
metadata:
  {{- include "quoron.metadata" (list . "" "client") | nindent 2 }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "quoron.selector" (list . "node") | nindent 4 }}
  ports: [{name: quoron, port: 7420, targetPort: quoron}]
---
apiVersion: v1
kind: Service
metadata:
  {{- include "quoron.metadata" (list . "peers" "node") | nindent 2 }}
spec:
  clusterIP: None
  # A node is ready only once it has found its peers.
  publishNotReadyAddresses: true
  selector: {{- include "quoron.selector" (list . "node") | nindent 4 }}
  ports: [{name: quoron, port: 7420, targetPort: quoron}]
---
# Apart from the pods' template, so that scaling restarts no pod.
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "quoron.metadata" (list . "addresses" "node") | nindent 2 }}
data:
  peers: {{ include "quoron.peers" . }}
  servers: {{ include "quoron.peers" . }},{{ include "quoron.serviceHost" . }}
