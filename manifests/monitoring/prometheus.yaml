# For a Prometheus in the cluster. Its account must be able to list pods, and to get /metrics, which
# the built-in role system:monitoring allows.
scrape_configs:
  - job_name: openstack-cloud-controller-manager
    scheme: https
    authorization:
      credentials_file: /var/run/secrets/kubernetes.io/serviceaccount/token
    # The certificate is self-signed, unless --tls-cert-file is given.
    tls_config: {insecure_skip_verify: true}
    kubernetes_sd_configs:
      - role: pod
        namespaces: {names: [kube-system]}
    relabel_configs:
      - source_labels: [__meta_kubernetes_pod_label_app, __meta_kubernetes_pod_container_port_name]
        regex: openstack-cloud-controller-manager;https
        action: keep
      - source_labels: [__meta_kubernetes_pod_node_name]
        target_label: instance
