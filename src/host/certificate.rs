//! The Node name in the client certificate that a kubelet already has.

use std::path::{Path, PathBuf};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use kube::config::Kubeconfig;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use super::arguments::Arguments;

const DEFAULT_DIRECTORY: &str = "/var/lib/kubelet/pki";

pub struct Certified {
    pub name: String,
    pub file: PathBuf,
}

/// A kubelet that rotates its certificate prefers its own store to its kubeconfig.
pub fn find(arguments: &Arguments) -> Option<Certified> {
    let directory = PathBuf::from(arguments.value("cert-dir").unwrap_or_else(|| DEFAULT_DIRECTORY.into()));
    let in_store = read(directory.join("kubelet-client-current.pem"), |path| std::fs::read(path).ok());
    in_store.or_else(|| read(arguments.value("kubeconfig")?.into(), from_kubeconfig))
}

fn read(file: PathBuf, pem_in: impl FnOnce(&Path) -> Option<Vec<u8>>) -> Option<Certified> {
    if !file.exists() {
        return None;
    }
    let name = pem_in(&file).and_then(|pem| node_name(&pem));
    if name.is_none() {
        tracing::info!("found no certificate for a Node in {}", file.display());
    }
    Some(Certified { name: name?, file })
}

fn from_kubeconfig(path: &Path) -> Option<Vec<u8>> {
    let file = Kubeconfig::read_from(path).ok()?;
    let context =
        file.contexts.into_iter().find(|named| Some(&named.name) == file.current_context.as_ref())?;
    let user = context.context?.user?;
    let user = file.auth_infos.into_iter().find(|named| named.name == user)?.auth_info?;
    match user.client_certificate_data {
        Some(data) => BASE64_STANDARD.decode(data.split_whitespace().collect::<String>()).ok(),
        None => std::fs::read(user.client_certificate?).ok(),
    }
}

fn node_name(pem: &[u8]) -> Option<String> {
    let der = CertificateDer::from_pem_slice(pem).ok()?;
    let (_, certificate) = x509_parser::parse_x509_certificate(&der).ok()?;
    let common_name = certificate.subject().iter_common_name().next()?.as_str().ok()?;
    common_name.strip_prefix("system:node:").filter(|name| !name.is_empty()).map(str::to_owned)
}
