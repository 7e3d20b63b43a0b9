//! What the controller needs of RBAC under its flags, and whether an account has it.

use std::fmt;

use futures::future::try_join_all;
use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec, SubjectAccessReview,
    SubjectAccessReviewSpec,
};
use k8s_openapi::api::core::v1::ServiceAccount;
use kube::api::PostParams;
use kube::{Api, Client};

use super::api::{Error, call};
use super::{events, service_account};
use crate::config::flags::{Flags, given};

pub struct Permission(ResourceAttributes);

#[derive(Clone, Debug)]
pub struct Account {
    namespace: String,
    name: String,
}

fn permission(
    verb: &str,
    group: &str,
    resource: &str,
    namespace: Option<&str>,
    name: Option<&str>,
) -> Permission {
    let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
    Permission(ResourceAttributes {
        verb: Some(verb.into()),
        group: Some(group.into()),
        resource: Some(resource.into()),
        subresource: Some(subresource.to_owned()).filter(|text| !text.is_empty()),
        namespace: namespace.map(Into::into),
        name: name.map(Into::into),
        ..ResourceAttributes::default()
    })
}

/// To guard `/metrics`, where no other kubeconfig is given for that.
pub fn for_metrics(Flags { serving, .. }: &Flags) -> Vec<Permission> {
    [
        (&serving.authentication_kubeconfig, "authentication.k8s.io", "tokenreviews"),
        (&serving.authorization_kubeconfig, "authorization.k8s.io", "subjectaccessreviews"),
    ]
    .into_iter()
    .filter(|(other, ..)| serving.secure_port != 0 && given(other).is_none())
    .map(|(_, group, resource)| permission("create", group, resource, None, None))
    .collect()
}

/// `serves` is whether the service controller runs.
pub fn needed(flags: &Flags, serves: bool) -> Vec<Permission> {
    let mut needed = Vec::new();
    let mut add =
        |verbs: &[&str], group: &str, resource: &str, namespace: Option<&str>, name: Option<&str>| {
            needed.extend(verbs.iter().map(|verb| permission(verb, group, resource, namespace, name)));
        };
    add(&["list", "watch"], "", "nodes", None, None);
    if serves {
        add(&["list", "watch"], "", "services", None, None);
    }
    if flags.kube.use_service_account_credentials {
        for name in [service_account::NODE_CONTROLLER]
            .into_iter()
            .chain(serves.then_some(service_account::SERVICE_CONTROLLER))
        {
            add(&["create"], "", "serviceaccounts/token", Some(service_account::NAMESPACE), Some(name));
        }
    } else {
        add(&["get", "patch"], "", "nodes", None, None);
        add(&["patch"], "", "nodes/status", None, None);
        add(&["create"], "", "events", (!serves).then_some(events::NAMESPACE), None);
        if serves {
            add(&["patch"], "", "services/status", None, None);
        }
        if flags.controllers().lifecycle {
            add(&["delete"], "", "nodes", None, None);
        }
    }
    if flags.election.enabled {
        let (group, namespace) = ("coordination.k8s.io", Some(&*flags.election.namespace));
        add(&["create"], group, "leases", namespace, None);
        add(&["get", "update"], group, "leases", namespace, Some(&flags.election.name));
    }
    needed
}

/// Those that `account` lacks, or with none given, the caller. A review stores nothing.
pub async fn missing(
    client: &Client,
    account: Option<&Account>,
    needed: Vec<Permission>,
) -> Result<Vec<Permission>, Error> {
    let review = async |permission: Permission| {
        let (resource_attributes, params) = (Some(permission.0.clone()), PostParams::default());
        let status = if let Some(Account { namespace, name }) = account {
            let groups = ["authenticated", "serviceaccounts", &format!("serviceaccounts:{namespace}")];
            let spec = SubjectAccessReviewSpec {
                resource_attributes,
                user: Some(format!("system:serviceaccount:{namespace}:{name}")),
                groups: Some(groups.map(|group| format!("system:{group}")).into()),
                ..SubjectAccessReviewSpec::default()
            };
            let review = SubjectAccessReview { spec, ..SubjectAccessReview::default() };
            call(Api::all(client.clone()).create(&params, &review)).await?.status
        } else {
            let spec = SelfSubjectAccessReviewSpec { resource_attributes, non_resource_attributes: None };
            let review = SelfSubjectAccessReview { spec, ..SelfSubjectAccessReview::default() };
            call(Api::all(client.clone()).create(&params, &review)).await?.status
        };
        Ok::<_, Error>((!status.is_some_and(|status| status.allowed)).then_some(permission))
    };
    Ok(try_join_all(needed.into_iter().map(review)).await?.into_iter().flatten().collect())
}

/// RBAC answers for any name. A caller that may not read the account is not told.
pub async fn is_unknown(client: &Client, account: Option<&Account>) -> bool {
    let Some(Account { namespace, name }) = account else { return false };
    let accounts = Api::<ServiceAccount>::namespaced(client.clone(), namespace);
    call(accounts.get(name)).await.is_err_and(|error| error.is_not_found())
}

impl fmt::Display for Permission {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ResourceAttributes { verb, resource, subresource, namespace, .. } = &self.0;
        [("", verb), (" ", resource), ("/", subresource), (" in ", namespace)]
            .into_iter()
            .filter_map(|(joint, part)| Some((joint, part.as_ref()?)))
            .try_for_each(|(joint, part)| write!(formatter, "{joint}{part}"))
    }
}

impl std::str::FromStr for Account {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (namespace, name) = text.split_once('/').ok_or("is not NAMESPACE/NAME")?;
        Ok(Self { namespace: namespace.into(), name: name.into() })
    }
}

impl fmt::Display for Account {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}/{}", self.namespace, self.name)
    }
}
