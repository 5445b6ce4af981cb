# Takes each branch of the chart that its defaults do not.
image: {repository: kdelay, tag: test, pullSecrets: [{name: registry}]}
kafka:
  brokers: ["kafka-1:9093", "kafka-2:9093"]
  properties:
    security.protocol: sasl_ssl
    sasl.mechanism: SCRAM-SHA-512
    sasl.username: kdelay
    socket.send.buffer.bytes: 4000000
    socket.keepalive.enable: true
  existingSecret: my-kafka-user
  secretProperties:
    sasl.password: password
  caSecret: {name: my-cluster-ca-cert}
token: {existingSecret: my-token}
config: |
  max-pending = 10000000

  [intakes.delay]
  allow-target = ["orders", "billing.*"]

  [rate-limits]
  orders = 200
extraArgs: [--workers=2]
extraEnv: [{name: KDELAY_LOG_LEVEL, value: info}]
extraVolumes: [{name: scratch, emptyDir: {}}]
extraVolumeMounts: [{name: scratch, mountPath: /tmp}]
serviceAccount: {create: true, annotations: {eks.amazonaws.com/role-arn: my-role}}
assignedUser: true
persistence: {enabled: false}
serviceMonitor: {enabled: true, labels: {release: prometheus}}
prometheusRule: {labels: {release: prometheus}}
podLabels: {team: platform}
podAnnotations: {owner: platform}
nodeSelector: {disk: ssd}
tolerations: [{key: dedicated, operator: Exists}]
affinity: {nodeAffinity: {}}
