# Tests count the controller's requests on the server side, from this log.
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
  - level: Metadata
    users:
      - system:serviceaccount:kube-system:cloud-controller-manager
      - system:serviceaccount:kube-system:node-controller
      - system:serviceaccount:kube-system:service-controller
