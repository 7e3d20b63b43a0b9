//! Certificates and keys, read and checked before anything is contacted.

use std::path::Path;
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use rustls::{InconsistentKeys, RootCertStore};

use super::Report;
use super::settings::{Settings, boolean};

/// The cryptography behind every TLS connection. It is also kube's, so only one is linked.
#[allow(deprecated, reason = "ring lacks only post-quantum key exchange")]
pub fn crypto() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// How to trust the cloud, and how to prove ourselves to it.
#[derive(Clone, Debug, Default)]
pub struct Tls {
    /// These replace the system's roots.
    pub roots: Option<Vec<CertificateDer<'static>>>,
    pub client_certificate: Option<Arc<CertifiedKey>>,
    pub insecure: bool,
    /// A setting that looks as if it turned certificate checks off, and does not.
    pub near_miss: Option<String>,
}

impl Tls {
    pub(super) fn read(settings: &Settings, report: &mut Report) -> Self {
        let roots = match (settings.get("ca-file"), settings.get("CAFileContents")) {
            (Some(file), _) => read_certificates(&file.origin, Path::new(&file.text), report),
            (None, Some(inline)) => inline.parse(report, certificates),
            (None, None) => None,
        };
        let client_certificate = match (settings.get("cert-file"), settings.get("key-file")) {
            (Some(certificate), Some(key)) => read_key_pair(
                (&certificate.origin, Path::new(&certificate.text)),
                (&key.origin, Path::new(&key.text)),
                report,
            ),
            (Some(alone), None) | (None, Some(alone)) => {
                report
                    .warn(&alone.origin, "is ignored: a client certificate needs `cert-file` and `key-file`");
                None
            }
            (None, None) => None,
        };
        let insecure = settings.get("tls-insecure").filter(|setting| setting.text == "true");
        if let Some(setting) = insecure {
            report.warn(&setting.origin, "the cloud's certificates are not checked");
        }
        let near_miss = near_miss(settings).filter(|_| insecure.is_none());
        report.warnings.extend(near_miss.clone());
        Self { roots, client_certificate, insecure: insecure.is_some(), near_miss }
    }
}

fn near_miss(settings: &Settings) -> Option<String> {
    [("tls-insecure", false), ("insecure", false), ("verify", true)].into_iter().find_map(|(key, keeps_checks)| {
        let setting = settings.get(key).filter(|setting| boolean(&setting.text) != Ok(keeps_checks))?;
        Some(format!(
            "{}: {:?} leaves certificate checks on; only exactly `tls-insecure=true` in cloud.conf turns them off",
            setting.origin, setting.text
        ))
    })
}

pub fn certificates(pem: &str) -> Result<Vec<CertificateDer<'static>>, &'static str> {
    // As in Go, one unreadable certificate does not spoil a bundle.
    let found: Vec<_> = CertificateDer::pem_slice_iter(pem.as_bytes()).flatten().collect();
    match RootCertStore::empty().add_parsable_certificates(found.iter().cloned()) {
        (0, _) => Err("holds no PEM certificate (`-----BEGIN CERTIFICATE-----`, not indented)"),
        _ => Ok(found),
    }
}

pub fn read_certificates(
    named_by: &str,
    path: &Path,
    report: &mut Report,
) -> Option<Vec<CertificateDer<'static>>> {
    let pem = report.read(named_by, path)?;
    report.accept(format!("{named_by}: {}", path.display()), certificates(&pem))
}

/// Each half is the flag or key that names the file, and the file.
pub fn read_key_pair(
    certificate: (&str, &Path),
    key: (&str, &Path),
    report: &mut Report,
) -> Option<Arc<CertifiedKey>> {
    let chain = read_certificates(certificate.0, certificate.1, report);
    let private = PrivateKeyDer::from_pem_slice(report.read(key.0, key.1)?.as_bytes());
    let private =
        report.accept(key.0, private.map_err(|_| "the file holds no unencrypted PEM private key"))?;
    let private = crypto().key_provider.load_private_key(private);
    let pair = CertifiedKey::new(chain?, report.accept(key.0, private)?);
    // Only the peer needs to understand the certificate, which may be of X.509 v1.
    match pair.keys_match() {
        Err(rustls::Error::InconsistentKeys(InconsistentKeys::KeyMismatch)) => {
            report.accept(key.0, Err("cannot be used with the certificate, which is for another key"))
        }
        _ => Some(pair.into()),
    }
}
