#cloud-config
# A worker, on an image that has kubeadm, the kubelet and a container runtime.
# Fill in BINARY_URL, BINARY_SHA256, API_ENDPOINT, JOIN_TOKEN and CA_SHA256.
write_files:
  - path: /etc/default/openstack-node
    content: |
      OPENSTACK_NODE_ARGS="--source=hostname"
  - path: /etc/systemd/system/kubelet.service.d/20-openstack.conf
    content: |
      [Service]
      EnvironmentFile=-/etc/default/openstack-node
      ExecStart=
      ExecStart=/usr/local/bin/openstack-cloud-controller-manager kubelet $OPENSTACK_NODE_ARGS -- /usr/bin/kubelet $KUBELET_KUBECONFIG_ARGS $KUBELET_CONFIG_ARGS $KUBELET_KUBEADM_ARGS $KUBELET_EXTRA_ARGS
  - path: /run/kubeadm/kubeadm.yaml
    permissions: "0600"
    content: |
      apiVersion: kubeadm.k8s.io/v1beta4
      kind: JoinConfiguration
      nodeRegistration:
        name: NODE_NAME
      discovery:
        bootstrapToken:
          apiServerEndpoint: API_ENDPOINT
          token: JOIN_TOKEN
          caCertHashes: ["sha256:CA_SHA256"]
      # For a further control-plane node, add: controlPlane: {certificateKey: ...}
runcmd:
  - |
    set -e
    binary=/usr/local/bin/openstack-cloud-controller-manager
    curl -fsSL --retry 5 -o "$binary" BINARY_URL
    echo "BINARY_SHA256  $binary" | sha256sum --check
    chmod +x "$binary"
    systemctl daemon-reload
    . /etc/default/openstack-node
    name=$("$binary" node-name $OPENSTACK_NODE_ARGS)
    sed -i "s/NODE_NAME/'$name'/" /run/kubeadm/kubeadm.yaml
    kubeadm join --config /run/kubeadm/kubeadm.yaml
