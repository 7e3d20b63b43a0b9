//! The taints, labels, annotations and conditions that we read or write. Running clusters carry
//! them, so none may change.

pub const UNINITIALIZED_TAINT: &str = "node.cloudprovider.kubernetes.io/uninitialized";
pub const SHUTDOWN_TAINT: &str = "node.cloudprovider.kubernetes.io/shutdown";

/// Each is the stable label, then its deprecated twin.
pub const INSTANCE_TYPE: [&str; 2] = ["node.kubernetes.io/instance-type", "beta.kubernetes.io/instance-type"];
pub const ZONE: [&str; 2] = ["topology.kubernetes.io/zone", "failure-domain.beta.kubernetes.io/zone"];
pub const REGION: [&str; 2] = ["topology.kubernetes.io/region", "failure-domain.beta.kubernetes.io/region"];
pub const HOST_ID: &str = "topology.openstack.org/host-id";
pub const METADATA_PREFIX: &str = "metadata.node.openstack.org/";
/// No kubelet can set a label with this prefix.
pub const UNMANAGED: &str = "node-restriction.kubernetes.io/openstack-unmanaged";

pub const PROVIDED_IP: &str = "alpha.kubernetes.io/provided-node-ip";
pub const KEEP: &str = "node.openstack.org/keep";
pub const SEEN: &str = "node.openstack.org/seen";

pub const CONDITION: &str = "CloudIdentity";
pub const NETWORK_CONDITION: &str = "NetworkUnavailable";

pub const NOT_FOR_LOAD_BALANCERS: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
pub const SCALING_DOWN_TAINT: &str = "ToBeDeletedByClusterAutoscaler";

/// The labels with fixed keys that we keep true.
pub fn fixed_labels() -> impl Iterator<Item = &'static str> {
    [INSTANCE_TYPE, ZONE, REGION].into_iter().flatten().chain([HOST_ID])
}
