{{- $name := include "kdelay.name" . }}
{{- if kindIs "string" .Values.kafka.caSecret }}
{{- fail "give the Secret's name as kafka.caSecret.name" }}
{{- end }}
{{- if (.Values.serviceAccount).name }}
{{- fail "give the service account's name as serviceAccountName" }}
{{- end }}
{{- if and (.Values.serviceAccount).annotations (not .Values.serviceAccount.create) }}
{{- fail "serviceAccount.annotations needs serviceAccount.create" }}
{{- end }}
{{- /* An upgrade with --reuse-values lacks the defaults that are newer than its release. */}}
{{- $ca := merge (dict) (.Values.kafka.caSecret | default dict) (dict "key" "ca.crt") }}
{{- $tls := .Values.tls | default dict }}
{{- $scheme := ternary "https" "http" (not (empty $tls.existingSecret)) }}
{{- if not .Values.kafka.brokers }}
{{- fail "kafka.brokers is empty; give at least one HOST:PORT" }}
{{- end }}
{{- if eq (empty .Values.token.existingSecret) (empty .Values.token.value) }}
{{- fail "give one of token.existingSecret and token.value; make a token with `openssl rand -hex 32`" }}
{{- end }}
{{- if and .Values.kafka.secretProperties (not .Values.kafka.existingSecret) }}
{{- fail "kafka.secretProperties needs kafka.existingSecret, the Secret that holds them" }}
{{- end }}
{{- if and $ca.name (hasKey .Values.kafka.properties "ssl.ca.location") }}
{{- fail "kafka.caSecret sets ssl.ca.location; remove that from kafka.properties" }}
{{- end }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels: {{- include "kdelay.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  serviceName: {{ $name }}-peers
  # Started one by one, the first pod would restore every partition only to hand most of them on.
  podManagementPolicy: Parallel
  minReadySeconds: 10
  selector:
    matchLabels: {{- include "kdelay.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "kdelay.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations:
        # Both are read only at start.
        checksum/settings: {{ print .Values.config .Values.token.value | sha256sum | quote }}
        {{- with .Values.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      serviceAccountName: {{ include "kdelay.serviceAccount" . | quote }}
      {{- with pick .Values "priorityClassName" "nodeSelector" "tolerations" }}
      {{- toYaml . | nindent 6 }}
      {{- end }}
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      automountServiceAccountToken: false
      # Links would be variables named KDELAY_*, as the settings are.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        {{- if not .Values.assignedUser }}
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        {{- end }}
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      affinity:
        {{- if .Values.affinity }}
        {{- toYaml .Values.affinity | nindent 8 }}
        {{- else }}
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {{- include "kdelay.selector" . | nindent 20 }}
        {{- end }}
      containers:
        - name: kdelay
          image: "{{ required "image.repository is empty; push the image to your registry and name it" .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - serve
            - --advertise-url={{ $scheme }}://$(POD_NAME).{{ $name }}-peers.{{ .Release.Namespace }}.svc:9470
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          # Variables rather than flags, so that `kubectl exec POD -- kdelay doctor` has them too.
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - {name: KDELAY_BROKERS, value: {{ join "," .Values.kafka.brokers | quote }}}
            - {name: KDELAY_CONFIG, value: /etc/kdelay/config/kdelay.toml}
            - {name: KDELAY_DATA_DIR, value: /var/lib/kdelay/data}
            - {name: KDELAY_HTTP, value: "0.0.0.0:9470"}
            - {name: KDELAY_TOKEN_FILE, value: /etc/kdelay/token/token}
            {{- if $tls.existingSecret }}
            - {name: KDELAY_TLS_CERT, value: /etc/kdelay/tls/tls.crt}
            - {name: KDELAY_TLS_KEY, value: /etc/kdelay/tls/tls.key}
            {{- with $tls.caKey }}
            - {name: KDELAY_TLS_CA, value: {{ print "/etc/kdelay/tls/" . | quote }}}
            {{- end }}
            - {name: KDELAY_URL, value: "https://$(POD_NAME).{{ $name }}-peers.{{ .Release.Namespace }}.svc:9470"}
            {{- end }}
            {{- if .Values.standby }}
            - {name: KDELAY_STANDBY, value: "true"}
            {{- end }}
            {{- with .Values.kafka.auth }}
            - {name: KDELAY_AUTH, value: {{ quote . }}}
            {{- end }}
            {{- if $ca.name }}
            - {name: KDELAY_X_SSL_CA_LOCATION, value: {{ print "/etc/kdelay/ca/" $ca.key | quote }}}
            {{- end }}
            {{- range $property, $value := .Values.kafka.properties }}
            - name: KDELAY_X_{{ $property | replace "_" "__" | replace "." "_" | upper }}
              {{- /* Helm would print a large number as 1e+06. */}}
              value: {{ ternary $value (toJson $value) (kindIs "string" $value) | quote }}
            {{- end }}
            {{- range $property, $key := .Values.kafka.secretProperties }}
            - name: KDELAY_XFILE_{{ $property | replace "_" "__" | replace "." "_" | upper }}
              value: {{ print "/etc/kdelay/kafka/" $key | quote }}
            {{- end }}
            {{- with .Values.extraEnv }}{{ toYaml . | nindent 12 }}{{ end }}
          ports:
            - {name: http, containerPort: 9470}
          # /healthz answers during a restore, however long, so no startup probe is needed.
          livenessProbe:
            httpGet: {path: /healthz, port: http, scheme: {{ upper $scheme }}}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http, scheme: {{ upper $scheme }}}
            periodSeconds: 5
            timeoutSeconds: 3
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /var/lib/kdelay}
            - {name: config, mountPath: /etc/kdelay/config, readOnly: true}
            - {name: token, mountPath: /etc/kdelay/token, readOnly: true}
            {{- if .Values.kafka.existingSecret }}
            - {name: kafka, mountPath: /etc/kdelay/kafka, readOnly: true}
            {{- end }}
            {{- if $ca.name }}
            - {name: kafka-ca, mountPath: /etc/kdelay/ca, readOnly: true}
            {{- end }}
            {{- if $tls.existingSecret }}
            - {name: tls, mountPath: /etc/kdelay/tls, readOnly: true}
            {{- end }}
            {{- with .Values.extraVolumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        - name: config
          configMap: {name: {{ $name }}}
        - name: token
          secret: {secretName: {{ .Values.token.existingSecret | default $name | quote }}}
        {{- with .Values.kafka.existingSecret }}
        - name: kafka
          secret: {secretName: {{ quote . }}}
        {{- end }}
        {{- with $ca.name }}
        - name: kafka-ca
          secret: {secretName: {{ quote . }}}
        {{- end }}
        {{- with $tls.existingSecret }}
        - name: tls
          secret: {secretName: {{ quote . }}}
        {{- end }}
        {{- with .Values.extraVolumes }}{{ toYaml . | nindent 8 }}{{ end }}
        {{- if not .Values.persistence.enabled }}
        - name: data
          emptyDir: {}
        {{- end }}
  {{- if .Values.persistence.enabled }}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.persistence.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests:
            storage: {{ .Values.persistence.size }}
  {{- end }}
