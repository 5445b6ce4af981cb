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
