# Needs the Secret kube-system/cloud-config, with the key cloud.conf.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [resources.yaml]
