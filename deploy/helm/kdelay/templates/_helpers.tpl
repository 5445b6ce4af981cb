{{/* Short enough for the suffixes that Kubernetes adds to a StatefulSet's name. */}}
{{- define "kdelay.name" -}}
{{ ternary .Release.Name (printf "%s-kdelay" .Release.Name) (contains "kdelay" .Release.Name) | trunc 52 | trimSuffix "-" }}
{{- end }}

{{- define "kdelay.selector" -}}
app.kubernetes.io/name: kdelay
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "kdelay.labels" -}}
{{ include "kdelay.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* Empty for the namespace's default. */}}
{{- define "kdelay.serviceAccount" -}}
{{- if .Values.serviceAccountName }}{{ .Values.serviceAccountName }}
{{- else if (.Values.serviceAccount).create }}{{ include "kdelay.name" . }}
{{- end }}
{{- end }}
