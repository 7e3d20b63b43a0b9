# For `source = uuid`: refuses a kubelet that is not named after its server's UUID.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: openstack-node-uuid-names
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [nodes]}
  matchConditions:
    - name: by-a-kubelet
      expression: "'system:nodes' in request.userInfo.groups"
    - name: not-another-providers
      expression: >-
        !object.?spec.?providerID.orValue('').contains('://') ||
        object.spec.providerID.startsWith('openstack://')
  variables:
    - name: claimed
      expression: object.?spec.?providerID.orValue('').find('[^/]*$')
    - name: server
      expression: >-
        (variables.claimed != '' ? variables.claimed
        : object.?status.?nodeInfo.?systemUUID.orValue('')).lowerAscii()
  # Forbidden and the Warn binding are explained in registration.yaml.
  validations:
    - expression: object.metadata.name == variables.server
      reason: Forbidden
      messageExpression: >-
        'The Node must be named ' +
        (variables.server.matches('^[0-9a-f-]{36}$') ? variables.server : 'after its server UUID') +
        '. Remove the kubeconfig and client certificate of the kubelet, and start it through ' +
        '`openstack-cloud-controller-manager kubelet --source=uuid`.'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: openstack-node-uuid-names-deny
spec:
  policyName: openstack-node-uuid-names
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: openstack-node-uuid-names-warn
spec:
  policyName: openstack-node-uuid-names
  validationActions: [Warn]
