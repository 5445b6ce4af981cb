{{- if (.Values.serviceAccount).create }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "kdelay.serviceAccount" . | quote }}
  labels: {{- include "kdelay.labels" . | nindent 4 }}
  annotations: {{ toJson (.Values.serviceAccount.annotations | default dict) }}
automountServiceAccountToken: false
{{- end }}
