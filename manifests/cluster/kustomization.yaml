# Put cloud.conf beside this file, name your image below, and run `kubectl apply -k` on this directory.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../base]
images:
  - name: localhost/openstack-cloud-controller-manager
    newName: localhost/openstack-cloud-controller-manager
secretGenerator:
  - name: cloud-config
    namespace: kube-system
    files: [cloud.conf]
    # A changed cloud.conf is reloaded, so the pods need not be replaced.
    options: {disableNameSuffixHash: true}
# Flags: the first for a node on which the Service IP does not work yet, the second for pod routes.
#patches:
#  - target: {kind: DaemonSet}
#    patch: |
#      - {op: add, path: /spec/template/spec/containers/0/args/-, value: "--master=https://127.0.0.1:6443"}
#      - {op: add, path: /spec/template/spec/containers/0/args/-, value: "--cluster-cidr=10.244.0.0/16"}
