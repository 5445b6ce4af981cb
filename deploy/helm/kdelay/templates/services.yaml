# For people and programs. Any ready pod answers for the whole cluster.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "kdelay.name" . }}
  labels: {{- include "kdelay.labels" . | nindent 4 }}
spec:
  selector: {{- include "kdelay.selector" . | nindent 4 }}
  ports:
    - {name: http, port: 9470, targetPort: http}
---
# For other pods and for Prometheus, which must also reach a pod that is restoring or halted.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "kdelay.name" . }}-peers
  labels:
    {{- include "kdelay.labels" . | nindent 4 }}
    app.kubernetes.io/component: peers
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "kdelay.selector" . | nindent 4 }}
  ports:
    - {name: http, port: 9470, targetPort: http}
