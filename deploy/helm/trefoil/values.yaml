# docs/kubernetes.md explains these.

# Change it with `helm upgrade`, which first moves the queues off the nodes that go. `kubectl scale` does not.
replicas: 3

image:
  # Built from deploy/compose/Dockerfile, and pushed to a registry of your own.
  name: trefoil:latest
  pullPolicy: IfNotPresent
  pullSecrets: []

# The first administrator.
user: admin
# A Secret of your own with the keys `secret` and `password`. Without it the chart makes one, which
# needs Helm to reach the cluster: tools that only render templates must name one.
existingSecret: ""

storage:
  size: 20Gi
  className: ""

resources:
  requests: {cpu: 500m, memory: 2Gi}
  limits: {memory: 2Gi}

service:
  type: ClusterIP
  annotations: {}

# A Secret of the type kubernetes.io/tls. With it the nodes also serve 5671 and 15671.
tlsSecret: ""

# Further listeners, as a flag of `trefoil serve` and its port: {mqtt: 1883, web-stomp: 15674}.
listeners: {}

# How long a pod that is to stop may wait for the other nodes' replicas to be filled.
drainSeconds: 3600

logFormat: json

serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}

# Further flags of `trefoil serve`, and what they need.
args: []
env: []
volumes: []
volumeMounts: []

podAnnotations: {}
nodeSelector: {}
tolerations: []
