# Rendered from ../chart by hack/manifests. Do not edit.
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: "cloud-controller-manager"
  namespace: "kube-system"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: "system:cloud-controller-manager"
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch, delete]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  - {apiGroups: [""], resources: [services], verbs: [list, watch]}
  - {apiGroups: [""], resources: [services/status], verbs: [patch]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  # To decide who may read the metrics.
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: "system:cloud-controller-manager"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:cloud-controller-manager"}
subjects:
  - kind: ServiceAccount
    name: "cloud-controller-manager"
    namespace: "kube-system"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: "openstack-cloud-controller-manager"
  namespace: kube-system
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [cloud-controller-manager], verbs: [get, update]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [extension-apiserver-authentication], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: "openstack-cloud-controller-manager"
  namespace: kube-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "openstack-cloud-controller-manager"}
subjects:
  - kind: ServiceAccount
    name: "cloud-controller-manager"
    namespace: "kube-system"
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: "openstack-cloud-controller-manager"
  namespace: "kube-system"
  labels:
    app: "openstack-cloud-controller-manager"
    component: controllermanager
    release: "openstack-ccm"
spec:
  selector:
    matchLabels:
      app: "openstack-cloud-controller-manager"
      component: controllermanager
      release: "openstack-ccm"
  template:
    metadata:
      labels:
        app: openstack-cloud-controller-manager
        component: controllermanager
        release: openstack-ccm
    spec:
      serviceAccountName: "cloud-controller-manager"
      hostNetwork: true
      dnsPolicy: Default
      priorityClassName: system-node-critical
      securityContext:
        fsGroup: 65532
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions: [{key: node-role.kubernetes.io/control-plane, operator: Exists}]
      tolerations:
        - {key: node.cloudprovider.kubernetes.io/uninitialized, operator: Exists}
        - {key: node.kubernetes.io/not-ready, operator: Exists}
        - {key: node-role.kubernetes.io/control-plane, operator: Exists}
        - {key: CriticalAddonsOnly, operator: Exists}
      containers:
        - name: openstack-cloud-controller-manager
          image: "localhost/openstack-cloud-controller-manager:0.1.0"
          args:
            - /bin/openstack-cloud-controller-manager
            - --cloud-provider=openstack
            - --cloud-config=/etc/config/cloud.conf
            - "--cluster-name=kubernetes"
            - "--controllers=cloud-node,cloud-node-lifecycle,route,service"
            - "--bind-address=0.0.0.0"
            - --secure-port=10258
            - --v=2
          ports:
            - {name: https, containerPort: 10258}
          livenessProbe:
            httpGet:
              host: 127.0.0.1
              path: /healthz
              port: https
              scheme: HTTPS
            timeoutSeconds: 5
          readinessProbe:
            httpGet:
              host: 127.0.0.1
              path: /readyz
              port: https
              scheme: HTTPS
            timeoutSeconds: 5
          resources:
            limits:
              memory: 256Mi
            requests:
              cpu: 10m
              memory: 64Mi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: cloud-config, mountPath: /etc/config, readOnly: true}
      volumes:
        - name: cloud-config
          secret: {secretName: "cloud-config"}
