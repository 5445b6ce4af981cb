{{- if .Values.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "kdelay.name" . }}
  labels: {{- merge (include "kdelay.labels" . | fromYaml) .Values.serviceMonitor.labels | toYaml | nindent 4 }}
spec:
  # Gives job="kdelay", which the alerts look for.
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      {{- include "kdelay.selector" . | nindent 6 }}
      app.kubernetes.io/component: peers
  endpoints:
    - port: http
      interval: {{ .Values.serviceMonitor.interval }}
      {{- with (.Values.tls).existingSecret }}
      scheme: https
      tlsConfig:
        # Prometheus calls each pod by its address, which the certificate does not have.
        serverName: any.{{ include "kdelay.name" $ }}-peers.{{ $.Release.Namespace }}.svc
        {{- if $.Values.tls.caKey }}
        ca: {secret: {name: {{ quote . }}, key: {{ quote $.Values.tls.caKey }}}}
        {{- end }}
      {{- end }}
{{- end }}
{{- with .Values.prometheusRule.rules }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "kdelay.name" $ }}
  labels: {{- merge (include "kdelay.labels" $ | fromYaml) $.Values.prometheusRule.labels | toYaml | nindent 4 }}
spec: {{- nindent 2 . }}
{{- end }}
