//! Decodes Kubernetes objects one at a time, so that one invalid object fails no list or watch.
//!
//! The API server accepts values that k8s-openapi's types reject, such as a condition without a timestamp
//! or the timestamp `9999-12-31T23:59:59Z`. Each object that others can edit is therefore decoded into a
//! type that has only the fields in use.

use kube::api::ObjectMeta;
use serde::de::{DeserializeOwned, Error as _, IgnoredAny};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

/// Implements `kube::Resource` for a type with a `metadata` field, with the API path of another type.
macro_rules! delegate_resource {
    ($name:ident $(<$parameter:ident>)? => $delegate:ty) => {
        impl $(<$parameter: kube::Resource<DynamicType = ()>>)? kube::Resource for $name $(<$parameter>)? {
            type DynamicType = ();
            type Scope = <$delegate as kube::Resource>::Scope;

            fn kind((): &()) -> std::borrow::Cow<'_, str> {
                <$delegate>::kind(&())
            }

            fn group((): &()) -> std::borrow::Cow<'_, str> {
                <$delegate>::group(&())
            }

            fn version((): &()) -> std::borrow::Cow<'_, str> {
                <$delegate>::version(&())
            }

            fn plural((): &()) -> std::borrow::Cow<'_, str> {
                <$delegate>::plural(&())
            }

            fn meta(&self) -> &kube::api::ObjectMeta {
                &self.metadata
            }

            fn meta_mut(&mut self) -> &mut kube::api::ObjectMeta {
                &mut self.metadata
            }
        }
    };
}
pub(crate) use delegate_resource;

/// The fields that identify one version of an object.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Identity {
    namespace: Option<String>,
    name: Option<String>,
    uid: Option<String>,
    resource_version: Option<String>,
}

impl From<Identity> for ObjectMeta {
    fn from(Identity { namespace, name, uid, resource_version }: Identity) -> Self {
        Self { namespace, name, uid, resource_version, ..Self::default() }
    }
}

/// Deserializes only the namespace, name, UID and resource version.
pub fn deserialize_identity<'de, D: Deserializer<'de>>(deserializer: D) -> Result<ObjectMeta, D::Error> {
    Identity::deserialize(deserializer).map(Into::into)
}

/// Deserializes whether a field is set, whatever its value.
pub fn deserialize_is_set<'de, D: Deserializer<'de>>(deserializer: D) -> Result<bool, D::Error> {
    Ok(Option::<IgnoredAny>::deserialize(deserializer)?.is_some())
}

/// One item of a list or watch.
#[derive(Clone, Debug)]
pub struct Decoded<K> {
    pub metadata: ObjectMeta,
    /// The error names the object.
    pub object: Result<K, String>,
}

delegate_resource!(Decoded<K> => K);

impl<'de, K: kube::Resource<DynamicType = ()> + DeserializeOwned> Deserialize<'de> for Decoded<K> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Envelope {
            #[serde(deserialize_with = "deserialize_identity")]
            metadata: ObjectMeta,
        }

        let json = Box::<RawValue>::deserialize(deserializer)?;
        match serde_json::from_str::<K>(json.get()) {
            Ok(object) => Ok(Self { metadata: object.meta().clone(), object: Ok(object) }),
            Err(error) => {
                let Envelope { metadata } = serde_json::from_str(json.get()).map_err(D::Error::custom)?;
                let path: Vec<_> = metadata.namespace.iter().chain(&metadata.name).cloned().collect();
                let message =
                    format!("cannot decode {} {}: {:.200}", K::kind(&()), path.join("/"), error.to_string());
                Ok(Self { metadata, object: Err(message) })
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Service;
    use kube::api::ObjectList;

    use super::*;

    #[test]
    fn invalid_item_does_not_fail_the_list() {
        let json = r#"{"items": [
            {"metadata": {"namespace": "team", "name": "invalid", "resourceVersion": "7"}, "spec": {"ports": 1}},
            {"metadata": {"namespace": "team", "name": "valid"}}
        ]}"#;
        let items = serde_json::from_str::<ObjectList<Decoded<Service>>>(json).unwrap().items;
        assert!(items[0].object.as_ref().unwrap_err().starts_with("cannot decode Service team/invalid: "));
        assert_eq!(items[0].metadata.resource_version.as_deref(), Some("7"));
        assert!(items[1].object.is_ok());
    }
}
