//! The process environment, read once at start.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::settings::Setting;

#[derive(Clone, Default)]
pub struct Environment(BTreeMap<String, String>);

impl Environment {
    pub fn of_process() -> Self {
        let lossy = |text: std::ffi::OsString| text.to_string_lossy().into_owned();
        std::env::vars_os().map(|(name, value)| (lossy(name), lossy(value))).collect()
    }

    /// An empty variable is the same as none.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    pub(super) fn setting(&self, name: &str) -> Option<Setting> {
        Some(Setting { text: self.get(name)?.to_owned(), origin: name.to_owned(), cut: false })
    }

    /// The kubeconfig that kubectl would use. Of several, the first.
    pub fn kubectl_config(&self) -> Option<PathBuf> {
        let named = self.get("KUBECONFIG").and_then(|paths| std::env::split_paths(paths).next());
        named.or_else(|| Some(Path::new(self.get("HOME")?).join(".kube/config")).filter(|path| path.exists()))
    }

    /// Where OpenStack's tools look for their files, in order.
    pub(super) fn directories(&self) -> Vec<PathBuf> {
        let home = self.get("HOME").map(|home| Path::new(home).join(".config/openstack"));
        [Some(".".into()), home, Some("/etc/openstack".into())].into_iter().flatten().collect()
    }
}

impl<S: Into<String>> FromIterator<(S, S)> for Environment {
    fn from_iter<I: IntoIterator<Item = (S, S)>>(variables: I) -> Self {
        Self(variables.into_iter().map(|(name, value)| (name.into(), value.into())).collect())
    }
}
