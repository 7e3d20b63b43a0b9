//! The names, tags and descriptions of what a Service has in the cloud. Running clusters carry them and
//! upstream reads them, so none may change.

use uuid::Uuid;

use super::view::ServiceView;
use crate::openstack::octavia::LoadBalancer;

const PREFIX: &str = "kube_service_";
/// Upstream counts every tag with the prefix above as a sharer, so ours have others.
const UID_TAG: &str = "k8s_service_uid_";
const REPLACES_TAG: &str = "k8s_replaces_";
/// Upstream releases a floating IP only if its description has these words.
const FLOATING_IP: &str = "Floating IP for ";
const LONGEST: usize = 255;
const SERVICE_PREFIX: &str = "Kubernetes external service ";
/// The holder of a floating IP that is never to be released.
pub const KEPT: &str = "kept";

#[derive(Clone, Debug, Default)]
pub struct Names {
    cluster: String,
    namespace: String,
    service: String,
    pub uid: String,
    /// Of the load balancer, and the tag of all that this Service uses on it.
    pub name: String,
}

fn cut(mut text: String, length: usize) -> String {
    text.truncate(text.floor_char_boundary(length));
    text
}

/// Whether a name or a tag is that of some Service.
pub fn is_kubernetes(text: &str) -> bool {
    text.starts_with(PREFIX)
}

pub fn uid_tag(uid: &str) -> String {
    format!("{UID_TAG}{uid}")
}

pub fn uid_in(tag: &str) -> Option<&str> {
    tag.strip_prefix(UID_TAG)
}

/// On a load balancer that was built in place of another, for those who knew the other's ID.
pub fn replaces_tag(old: Uuid) -> String {
    format!("{REPLACES_TAG}{old}")
}

pub fn parse_replaced_id(tag: &str) -> Option<Uuid> {
    tag.strip_prefix(REPLACES_TAG)?.parse().ok()
}

/// Who a floating IP was allocated for: a Service's UID, or a load balancer's ID once that Service has
/// left it to the others, or `KEPT`.
pub fn holder_in(description: &str) -> Option<&str> {
    parse_inner_holder(description).or_else(|| parse_trailing_holder(description))
}

/// Neither a namespace nor the name of a Service has a space.
pub fn parse_inner_holder(description: &str) -> Option<&str> {
    let (_service, rest) =
        description.strip_prefix(FLOATING_IP)?.strip_prefix(SERVICE_PREFIX)?.split_once(' ')?;
    Some(rest.strip_prefix('(')?.split_once(") from cluster ")?.0)
}

fn parse_trailing_holder(description: &str) -> Option<&str> {
    Some(description.strip_prefix(FLOATING_IP)?.strip_suffix(')')?.rsplit_once(" (")?.1)
}

/// What upstream writes on the floating IP of a load balancer with this description.
pub fn upstreams_floating_ip(description: &str) -> String {
    cut(format!("{FLOATING_IP}{description}"), LONGEST)
}

impl Names {
    pub fn new(cluster: &str, ServiceView { namespace, name, uid, .. }: &ServiceView) -> Self {
        Self {
            name: cut(format!("{PREFIX}{cluster}_{namespace}_{name}"), LONGEST),
            cluster: cluster.into(),
            namespace: namespace.clone(),
            service: name.clone(),
            uid: uid.clone(),
        }
    }

    /// Whether a name or a tag on `balancer` is this Service's. Until that has the present name, one under
    /// another name of the cluster is too. No namespace or Service has `_` in its name.
    pub fn is_mine(&self, text: &str, balancer: &LoadBalancer) -> bool {
        let is_namesake =
            || is_kubernetes(text) && text.ends_with(&format!("_{}_{}", self.namespace, self.service));
        text == self.name || (!balancer.tags.contains(&self.name) && is_namesake())
    }

    /// What Kubernetes' own provider named a load balancer.
    pub fn legacy(&self) -> String {
        cut(format!("a{}", self.uid.replace('-', "")), 32)
    }

    /// `kind` is `listener`, `pool` or `monitor`, and `index` is the port's.
    pub fn part(&self, kind: &str, index: usize) -> String {
        cut(format!("{kind}_{index}_{}", self.name), LONGEST)
    }

    /// Whether a controller gave a listener of `balancer` this name. Old releases of upstream set no tags.
    pub fn is_generated_listener_name(&self, name: &str, balancer: &LoadBalancer) -> bool {
        name.starts_with("listener_")
            && [PREFIX, &balancer.name, &self.legacy()].iter().any(|part| name.contains(part))
    }

    pub fn is_my_pool(&self, name: &str) -> bool {
        name.split('_')
            .nth(1)
            .and_then(|index| index.parse().ok())
            .is_some_and(|index| name == self.part("pool", index))
    }

    pub fn description(&self) -> String {
        let Self { cluster, namespace, service, .. } = self;
        cut(format!("{SERVICE_PREFIX}{namespace}/{service} from cluster {cluster}"), LONGEST)
    }

    /// When they delete a cluster, Magnum and the Cluster API janitor release each floating IP whose
    /// description ends in `from cluster NAME`.
    pub fn floating_ip(&self, holder: &str) -> String {
        let Self { cluster, namespace, service, .. } = self;
        let prefix = format!("{FLOATING_IP}{SERVICE_PREFIX}");
        let suffix = format!(" ({holder}) from cluster {cluster}");
        let service =
            cut(format!("{namespace}/{service}"), LONGEST.saturating_sub(prefix.len() + suffix.len()));
        cut(format!("{prefix}{service}{suffix}"), LONGEST)
    }

    /// For a floating IP that must outlast the cluster. Format version 1 has this description for all.
    pub fn format_with_trailing_holder(&self, holder: &str) -> String {
        let mark = format!(" ({holder})");
        cut(upstreams_floating_ip(&self.description()), LONGEST.saturating_sub(mark.len())) + &mark
    }

    pub fn security_group(&self, uid: &str) -> String {
        cut(format!("lb-sg-{uid}-{}-{}", self.namespace, self.service), LONGEST)
    }

    pub fn security_group_description(&self) -> String {
        let Self { cluster, namespace, service, .. } = self;
        cut(
            format!("Security Group for {namespace}/{service} Service LoadBalancer in cluster {cluster}"),
            LONGEST,
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(cluster: &str) -> Names {
        let uid = "0f0e0d0c-0b0a-4908-8706-050403020100".into();
        Names::new(
            cluster,
            &ServiceView { namespace: "shop".into(), name: "web".into(), uid, ..ServiceView::default() },
        )
    }

    #[test]
    fn the_stored_formats_are_fixed() {
        let names = names("prod_1");
        assert_eq!(names.part("pool", 2), "pool_2_kube_service_prod_1_shop_web");
        assert_eq!(names.legacy(), "a0f0e0d0c0b0a4908870605040302010");
        assert_eq!(
            names.floating_ip("u"),
            "Floating IP for Kubernetes external service shop/web (u) from cluster prod_1"
        );
        assert_eq!(
            names.format_with_trailing_holder(KEPT),
            "Floating IP for Kubernetes external service shop/web from cluster prod_1 (kept)"
        );
        assert_eq!(
            names.format_with_trailing_holder("u"),
            "Floating IP for Kubernetes external service shop/web from cluster prod_1 (u)"
        );
        assert_eq!(names.security_group("u"), "lb-sg-u-shop-web");
        assert_eq!(
            (uid_tag("u"), replaces_tag(Uuid::nil())),
            ("k8s_service_uid_u".into(), format!("k8s_replaces_{}", Uuid::nil()))
        );
    }

    #[test]
    fn a_name_is_recognised_after_a_rename_or_a_cut() {
        let (short, long) = (names("a"), names(&"é".repeat(200)));
        let (old, renamed) = (
            LoadBalancer::default(),
            LoadBalancer { tags: vec![short.name.clone()], ..LoadBalancer::default() },
        );
        assert!(
            short.is_mine("kube_service_b_c_shop_web", &old)
                && !short.is_mine("kube_service_b_c_shop_web", &renamed)
        );
        assert!(
            !short.is_mine("kube_service_a_workshop_web", &old)
                && !short.is_my_pool("pool_1_kube_service_b_shop_web")
        );
        assert!(long.is_mine(&long.name, &old) && long.is_my_pool(&long.part("pool", 11)));
        let description = long.floating_ip(&long.uid);
        assert!(description.len() <= LONGEST && holder_in(&description) == Some(&long.uid));
    }

    #[test]
    fn floating_ip_description_keeps_its_ends_and_its_holder_with_the_longest_names() {
        let uid = Uuid::max().to_string();
        let service = ServiceView {
            namespace: "n".repeat(63),
            name: "s".repeat(63),
            uid: uid.clone(),
            ..ServiceView::default()
        };
        for cluster in ["a", "prod (eu)", "6f1c1f0e-9c0b-4f0e-8d3a-6b1c9e7f4a20", &"c".repeat(150)] {
            let names = Names::new(cluster, &service);
            let description = names.floating_ip(&uid);
            assert!(description.len() <= LONGEST);
            assert!(description.starts_with("Floating IP for Kubernetes external service "));
            assert!(description.ends_with(&format!(" from cluster {cluster}")));
            assert_eq!(holder_in(&description), Some(&*uid));
            assert_eq!(holder_in(&names.format_with_trailing_holder(&uid)), Some(&*uid));
        }
    }
}
