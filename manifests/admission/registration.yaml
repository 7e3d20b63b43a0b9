# Refuses a kubelet that would register past the controller, or with no provider ID.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: openstack-node-registration
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [nodes]}
  matchConditions:
    - name: by-a-kubelet
      expression: "'system:nodes' in request.userInfo.groups"
  # Every kubelet start sends a create, and only after Forbidden does one whose Node exists carry on.
  validations:
    - expression: >-
        object.?spec.?taints.orValue([]).exists(taint,
        taint.key == 'node.cloudprovider.kubernetes.io/uninitialized')
      reason: Forbidden
      message: >-
        The kubelet lacks --cloud-provider=external.
        Start it through `openstack-cloud-controller-manager kubelet`.
    - expression: object.?spec.?providerID.orValue('') != ''
      reason: Forbidden
      message: >-
        The kubelet lacks --provider-id.
        Start it through `openstack-cloud-controller-manager kubelet`.
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: openstack-node-registration-deny
spec:
  policyName: openstack-node-registration
  validationActions: [Deny]
---
# A kubelet does not log why it was forbidden, but it does log a warning.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: openstack-node-registration-warn
spec:
  policyName: openstack-node-registration
  validationActions: [Warn]
