# The keys of upstream's chart mean the same here. Those marked "new" are ours alone.

image:
  # No image is published: build one, and name it here.
  repository: localhost/openstack-cloud-controller-manager
  # The chart's appVersion, if empty.
  tag: ""
imagePullSecrets: []

# cloud.conf, by section. A list repeats its key.
cloudConfig:
  global:
  networking:
  metadata:
  nodeName: # new
  nodeLabels: # new
  loadBalancer:
  # New: by name, the keys of each class.
  loadBalancerClasses:
  blockStorage:
  route:
# The whole of cloud.conf, in place of cloudConfig, which must then be empty.
cloudConfigContents: ""
# Mounted at /etc/config, with cloud.conf as one of its keys.
secret:
  enabled: true
  create: true
  name: cloud-config

cluster:
  name: kubernetes
  # New: the pods' CIDR, or one of each family with a comma between, which is `\,` in --set. Needed with a router-id.
  cidr: ""
enabledControllers: [cloud-node, cloud-node-lifecycle, route, service]
logVerbosityLevel: 2
# A list of flags, or a block of text with one on each line. Either is a template.
controllerExtraArgs:

# New: for a first node on which the Service IP does not work yet, such as https://127.0.0.1:6443.
apiServerURL: ""
# New: where health and metrics are served. With 127.0.0.1, only the node itself can reach them.
bindAddress: 0.0.0.0
securePort: 10258

# For the Prometheus Operator.
serviceMonitor:
  enabled: false
  additionalLabels: {}
prometheusRule: # new
  enabled: false
  additionalLabels: {}

# If empty, it runs on Nodes with the label node-role.kubernetes.io/control-plane, of any value.
nodeSelector: {}
# Added to those that it needs to start on an uninitialized control-plane Node that is not Ready.
tolerations: []
priorityClassName: system-node-critical
# Cluster DNS cannot start until a Node has been initialised.
dnsPolicy: Default
hostAliases: []

# The request covers the peak measured with 5,000 Nodes, and the limit one answer of the largest size.
resources:
  requests: {cpu: 10m, memory: 64Mi}
  limits: {memory: 256Mi}
# If empty, /healthz and /readyz are asked.
livenessProbe: {}
readinessProbe: {}

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  fsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
securityContext:
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}
  readOnlyRootFilesystem: true

extraEnv: []
extraVolumes: []
extraVolumeMounts: []
extraInitContainers: []
podLabels: {}
podAnnotations: {}
commonAnnotations: {}
nameOverride: ""
serviceAccountName: cloud-controller-manager
clusterRoleName: system:cloud-controller-manager
