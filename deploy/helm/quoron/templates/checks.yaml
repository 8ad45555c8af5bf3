{{- /* What the schema cannot say. */ -}}
{{- $tls := .Values.tls }}
{{- if gt (len (include "quoron.name" .)) 40 }}
{{- fail "the release's name is too long: with -quoron, it may have 40 characters" }}
{{- end }}
{{- if ne (eq $tls.source "existing") (ne $tls.existingSecret "") }}
{{- fail "tls.existingSecret and tls.source: existing go together" }}
{{- end }}
{{- if and (eq $tls.source "existing") $tls.mutual (not $tls.existingClientSecret) }}
{{- fail "tls.existingClientSecret is needed for mutual TLS with existing certificates" }}
{{- end }}
{{- if and (eq $tls.source "cert-manager") (not $tls.issuerRef.name) }}
{{- fail "tls.issuerRef.name is needed with tls.source: cert-manager" }}
{{- end }}
{{- if and (eq $tls.source "none") $tls.mutual }}
{{- fail "tls.mutual needs a tls.source other than none" }}
{{- end }}
{{- if and .Values.ingress.enabled (not .Values.ingress.host) }}
{{- fail "ingress.host is needed with ingress.enabled" }}
{{- end }}
{{- $size := .Values.storage.size }}
{{- $mebibytes := mul (regexFind "[0-9]+" $size | atoi) (get (dict "Mi" 1 "Gi" 1024 "Ti" 1048576) (regexFind "[A-Za-z]+" $size)) }}
{{- if gt (mul (int64 .Values.history.gibibytes) 2048) $mebibytes }}
{{- fail "history.gibibytes is over half of storage.size, so the volumes could fill up" }}
{{- end }}
