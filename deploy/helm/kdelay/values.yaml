image:
  # Push a release's image, or one built from deploy/Dockerfile, to your registry. Required.
  repository: ""
  # Default: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Instances beyond the number of intake partitions get none.
replicas: 3
# Each pod keeps a copy of every partition, so that it can take one over at once. Size the volume
# for the whole backlog, or turn this off.
standby: true

kafka:
  # As HOST:PORT. Required.
  brokers: []
  # librdkafka properties that are not secret, such as `security.protocol: sasl_ssl`.
  properties: {}
  # A Secret of yours. Each of its keys becomes a file in /etc/kdelay/kafka.
  existingSecret: ""
  # Properties whose values are in that Secret, as PROPERTY: KEY, such as `sasl.password: password`.
  secretProperties: {}
  # Another Secret, with the certificate of the brokers' CA, such as Strimzi's NAME-cluster-ca-cert.
  caSecret:
    name: ""
    key: ca.crt
  # aws-msk-iam signs in to Amazon MSK with the pod's role; see serviceAccount.
  auth: ""

# The token of the API, the console and the calls between instances. Give one of the two.
token:
  # A Secret of yours, with the key `token`. Its other keys become files in /etc/kdelay/token too,
  # for [tokens.NAME] tables in `config`.
  existingSecret: ""
  value: ""

tls:
  # A Secret with tls.crt and tls.key turns HTTPS on; the pods follow its renewals. The certificate
  # must be for *.RELEASE-peers.NAMESPACE.svc, and for the names that your users call.
  existingSecret: ""
  # The key of its authority's certificate in that Secret. Empty if the image trusts it already.
  caKey: ca.crt

# The TOML file of docs/configuration.md. The chart itself sets brokers, http, data-dir,
# advertise-url, standby and the token. Keep secrets out: this becomes a ConfigMap.
config: |
  intake = "delay"
  log-format = "json"

# More flags for `kdelay serve`, and more variables, as in a container's spec.
extraArgs: []
extraEnv: []
# More volumes and mounts, as in a pod's spec, such as a projected token for --oauth-token-file.
extraVolumes: []
extraVolumeMounts: []

persistence:
  # Without a volume, every new pod rebuilds its partitions from Kafka.
  enabled: true
  size: 10Gi
  storageClass: ""

# See the sizing in docs/performance.md.
resources:
  requests:
    cpu: 500m
    memory: 512Mi

podDisruptionBudget:
  enabled: true
  maxUnavailable: 1

# These two need the Prometheus operator.
serviceMonitor:
  enabled: false
  interval: 15s
  labels: {}
prometheusRule:
  # --set-file prometheusRule.rules=deploy/prometheus/alerts.yml
  rules: ""
  labels: {}

# The pods' service account. Unless it is created here, it must exist.
serviceAccountName: ""
serviceAccount:
  # It has the release's name, unless serviceAccountName gives one.
  create: false
  # Such as eks.amazonaws.com/role-arn.
  annotations: {}

# Leaves the user and group ids to a cluster that assigns its own, such as OpenShift.
assignedUser: false

priorityClassName: ""
podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
# Default: prefer a node for each pod.
affinity: {}
