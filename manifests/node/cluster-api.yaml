# The parts to merge into a cluster's own objects, for the cloud-init format.
# Fill in BINARY_URL and BINARY_SHA256. Keep any templating away from the shell variables.
apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
kind: KubeadmConfigTemplate
metadata:
  name: workers
spec:
  template:
    spec:
      joinConfiguration:
        nodeRegistration: {name: NODE_NAME}
      files:
        - path: /etc/default/openstack-node
          content: |
            OPENSTACK_NODE_ARGS="--source=hostname"
        - path: /etc/systemd/system/kubelet.service.d/20-openstack.conf
          content: |
            [Service]
            EnvironmentFile=-/etc/default/openstack-node
            ExecStart=
            ExecStart=/usr/local/bin/openstack-cloud-controller-manager kubelet $OPENSTACK_NODE_ARGS -- /usr/bin/kubelet $KUBELET_KUBECONFIG_ARGS $KUBELET_CONFIG_ARGS $KUBELET_KUBEADM_ARGS $KUBELET_EXTRA_ARGS
      preKubeadmCommands:
        - |
          set -e
          binary=/usr/local/bin/openstack-cloud-controller-manager
          curl -fsSL --retry 5 -o "$binary" BINARY_URL
          echo "BINARY_SHA256  $binary" | sha256sum --check
          chmod +x "$binary"
          systemctl daemon-reload
          . /etc/default/openstack-node
          name=$("$binary" node-name $OPENSTACK_NODE_ARGS)
          sed -i "s/NODE_NAME/'$name'/" /run/kubeadm/kubeadm*.yaml
---
apiVersion: controlplane.cluster.x-k8s.io/v1beta2
kind: KubeadmControlPlane
metadata:
  name: control-plane
spec:
  kubeadmConfigSpec:
    initConfiguration:
      nodeRegistration: {name: NODE_NAME}
    joinConfiguration:
      nodeRegistration: {name: NODE_NAME}
    files:
      - path: /etc/default/openstack-node
        content: |
          OPENSTACK_NODE_ARGS="--source=hostname"
      - path: /etc/systemd/system/kubelet.service.d/20-openstack.conf
        content: |
          [Service]
          EnvironmentFile=-/etc/default/openstack-node
          ExecStart=
          ExecStart=/usr/local/bin/openstack-cloud-controller-manager kubelet $OPENSTACK_NODE_ARGS -- /usr/bin/kubelet $KUBELET_KUBECONFIG_ARGS $KUBELET_CONFIG_ARGS $KUBELET_KUBEADM_ARGS $KUBELET_EXTRA_ARGS
    preKubeadmCommands:
      - |
        set -e
        binary=/usr/local/bin/openstack-cloud-controller-manager
        curl -fsSL --retry 5 -o "$binary" BINARY_URL
        echo "BINARY_SHA256  $binary" | sha256sum --check
        chmod +x "$binary"
        systemctl daemon-reload
        . /etc/default/openstack-node
        name=$("$binary" node-name $OPENSTACK_NODE_ARGS)
        sed -i "s/NODE_NAME/'$name'/" /run/kubeadm/kubeadm*.yaml
