apiVersion: v2
name: openstack-cloud-controller-manager
description: A Kubernetes cloud-controller-manager for OpenStack
version: 0.1.0
appVersion: 0.1.0
