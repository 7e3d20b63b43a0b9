#cloud-config
# The first control-plane node, on an image that has kubeadm, the kubelet and a container runtime.
# Fill in BINARY_URL, BINARY_SHA256 and API_ENDPOINT.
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
      kind: InitConfiguration
      # kubeadm issues the kubelet's certificate for this name, and then waits for a Node that has it.
      nodeRegistration:
        name: NODE_NAME
      ---
      apiVersion: kubeadm.k8s.io/v1beta4
      kind: ClusterConfiguration
      controlPlaneEndpoint: API_ENDPOINT
      controllerManager:
        extraArgs: [{name: cloud-provider, value: external}]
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
    kubeadm init --upload-certs --config /run/kubeadm/kubeadm.yaml
