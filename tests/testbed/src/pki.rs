//! Certificates for tests.

use std::process::Command;
use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{RootCertStore, ServerConfig};

/// Both in PEM.
#[derive(Clone)]
pub struct Pair {
    pub certificate: String,
    pub key: String,
}

fn params(name: &str, group: Option<&str>) -> CertificateParams {
    let mut params = CertificateParams::new([name.to_owned()]).unwrap();
    params.distinguished_name.push(DnType::CommonName, name);
    if let Some(group) = group {
        params.distinguished_name.push(DnType::OrganizationName, group);
    }
    params
}

impl Pair {
    /// Self-signed with CA:TRUE, as `openssl req -x509` makes them.
    pub fn authority(name: &str) -> Self {
        let (key, mut params) = (KeyPair::generate().unwrap(), params(name, None));
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self { certificate: params.self_signed(&key).unwrap().pem(), key: key.serialize_pem() }
    }

    /// `self` must be the authority of that name.
    pub fn issue(&self, authority: &str, name: &str, group: Option<&str>) -> Self {
        let issuer = Issuer::new(params(authority, None), KeyPair::from_pem(&self.key).unwrap());
        let key = KeyPair::generate().unwrap();
        Self {
            certificate: params(name, group).signed_by(&key, &issuer).unwrap().pem(),
            key: key.serialize_pem(),
        }
    }

    /// Self-signed X.509 v1, as `openssl x509 -req` made them before OpenSSL 3.2.
    pub fn version_1() -> Self {
        let script = "openssl req -new -newkey rsa:2048 -nodes -subj /CN=old -keyout key -out request && \
            { openssl req -in request -x509v1 -key key 2>/dev/null || openssl x509 -req -in request -key key; }";
        let directory = tempfile::tempdir().unwrap();
        let certificate = crate::run(Command::new("bash").args(["-c", script]).current_dir(&directory));
        Self { certificate, key: std::fs::read_to_string(directory.path().join("key")).unwrap() }
    }

    pub fn der(&self) -> CertificateDer<'static> {
        CertificateDer::from_pem_slice(self.certificate.as_bytes()).unwrap()
    }

    pub fn server_config(&self, clients_of: Option<&Self>) -> ServerConfig {
        #[allow(deprecated, reason = "ring lacks only post-quantum key exchange")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let builder = ServerConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions()
            .unwrap();
        let builder = match clients_of {
            Some(authority) => {
                let mut roots = RootCertStore::empty();
                roots.add(authority.der()).unwrap();
                builder.with_client_cert_verifier(
                    WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone())
                        .build()
                        .unwrap(),
                )
            }
            None => builder.with_no_client_auth(),
        };
        let key = provider
            .key_provider
            .load_private_key(PrivateKeyDer::from_pem_slice(self.key.as_bytes()).unwrap());
        builder.with_cert_resolver(Arc::new(SingleCertAndKey::from(CertifiedKey::new(
            vec![self.der()],
            key.unwrap(),
        ))))
    }
}
