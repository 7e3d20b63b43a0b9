//! The TLS settings of the HTTPS listener.

use std::sync::{Arc, OnceLock};

use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ServerConfig, SupportedCipherSuite, version};

use super::client_certificate::{Authorities, CheckedLater};
use crate::config::Report;
use crate::config::flags::{ServingFlags, given};
use crate::config::tls::{crypto, read_certificates, read_key_pair};

/// All that comes from files, and so can be reloaded.
#[derive(Clone)]
pub struct Material {
    pub tls: Arc<ServerConfig>,
    pub client_authorities: Option<Authorities>,
}

/// Keeps the self-signed key pair, because the files are read again every few seconds.
#[derive(Default)]
pub struct SelfSignedCache(OnceLock<Result<Arc<CertifiedKey>, String>>);

impl Material {
    pub fn read(flags: &ServingFlags, cache: &SelfSignedCache, report: &mut Report) -> Option<Self> {
        let client_authorities = given(&flags.client_ca_file)
            .and_then(|path| Authorities::new(read_certificates("--client-ca-file", path, report)?));
        Some(Self { tls: server_config(flags, cache, report)?, client_authorities })
    }
}

fn server_config(
    flags: &ServingFlags,
    cache: &SelfSignedCache,
    report: &mut Report,
) -> Option<Arc<ServerConfig>> {
    let mut provider = crypto();
    let allowed: Vec<_> = flags.tls_cipher_suites.iter().filter(|name| !name.is_empty()).collect();
    // As in Go, the list does not apply to TLS 1.3. Go also spells ChaCha20 without its hash.
    provider.cipher_suites.retain(|suite| {
        let name = suite.suite().as_str().unwrap_or_default();
        let is_listed = |listed: &&String| name == *listed || name.strip_suffix("_SHA256") == Some(listed);
        allowed.is_empty() || matches!(suite, SupportedCipherSuite::Tls13(_)) || allowed.iter().any(is_listed)
    });
    let has_tls12 =
        provider.cipher_suites.iter().any(|suite| matches!(suite, SupportedCipherSuite::Tls12(_)));
    let wants_tls12 = flags.tls_min_version != "VersionTLS13";
    if wants_tls12 && !has_tls12 {
        report.warn(
            "--tls-cipher-suites",
            "names no ECDHE suite with GCM or ChaCha20, so only TLS 1.3 is served",
        );
    }
    let versions: &[_] =
        if wants_tls12 && has_tls12 { &[&version::TLS12, &version::TLS13] } else { &[&version::TLS13] };
    let builder = report.accept(
        "--tls-min-version",
        ServerConfig::builder_with_provider(provider.into()).with_protocol_versions(versions),
    )?;
    let resolver = Arc::new(SingleCertAndKey::from(key_pair(flags, cache, report)?));
    Some(
        builder
            .with_client_cert_verifier(Arc::new(CheckedLater::default()))
            .with_cert_resolver(resolver)
            .into(),
    )
}

fn key_pair(flags: &ServingFlags, cache: &SelfSignedCache, report: &mut Report) -> Option<Arc<CertifiedKey>> {
    let in_directory =
        |extension| Some(given(&flags.cert_dir)?.join("cloud-controller-manager").with_extension(extension));
    match (
        given(&flags.tls_cert_file),
        given(&flags.tls_private_key_file),
        in_directory("crt").zip(in_directory("key")),
    ) {
        (Some(certificate), Some(key), _) => {
            read_key_pair(("--tls-cert-file", certificate), ("--tls-private-key-file", key), report)
        }
        (None, None, Some((certificate, key))) if certificate.exists() => {
            read_key_pair(("--cert-dir", &certificate), ("--cert-dir", &key), report)
        }
        (None, None, _) => {
            let generate = || self_signed(flags).map_err(|error| error.to_string());
            report.accept("--secure-port", cache.0.get_or_init(generate).clone())
        }
        _ => report.accept("--tls-cert-file", Err("goes together with --tls-private-key-file")),
    }
}

fn self_signed(flags: &ServingFlags) -> Result<Arc<CertifiedKey>, Box<dyn std::error::Error>> {
    let made = rcgen::generate_simple_self_signed([
        "localhost".into(),
        "127.0.0.1".into(),
        flags.bind_address.to_string(),
    ])?;
    let key = PrivatePkcs8KeyDer::from(made.signing_key.serialize_der());
    Ok(CertifiedKey::from_der(vec![made.cert.der().clone()], key.into(), &crypto())?.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn self_signed_key_pair_is_generated_once() {
        let mut report = Report::default();
        let (flags, _) = crate::cli::read(["occm".into()], &mut report).unwrap();
        let cache = SelfSignedCache::default();
        let first = key_pair(&flags.serving, &cache, &mut report).unwrap();
        let second = key_pair(&flags.serving, &cache, &mut report).unwrap();
        assert_eq!(first.cert, second.cert);
    }
}
