apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "kdelay.name" . }}
  labels: {{- include "kdelay.labels" . | nindent 4 }}
data:
  kdelay.toml: {{ quote .Values.config }}
{{- with .Values.token.value }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "kdelay.name" $ }}
  labels: {{- include "kdelay.labels" $ | nindent 4 }}
data:
  token: {{ toString . | b64enc | quote }}
{{- end }}
