//! The TLS side of the HTTP client.

use std::sync::Arc;

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::SingleCertAndKey;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};

use crate::config::tls::{Tls, crypto};

pub fn client_config(tls: &Tls) -> Result<ClientConfig, rustls::Error> {
    let provider = Arc::new(crypto());
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(
        tls.roots.clone().unwrap_or_else(|| rustls_native_certs::load_native_certs().certs),
    );
    let verifier = Verifier {
        insecure: tls.insecure,
        // Without roots nothing verifies, but a cloud on plain HTTP still works.
        by_chain: WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone()).build().ok(),
        pinned: tls.roots.clone().unwrap_or_default(),
        algorithms: provider.signature_verification_algorithms,
    };
    let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
    Ok(match &tls.client_certificate {
        Some(pair) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(pair.clone()))),
        None => builder.with_no_client_auth(),
    })
}

/// Private clouds often serve a self-signed certificate that is its own `ca-file`. Go accepts
/// that, and rustls alone does not.
#[derive(Debug)]
struct Verifier {
    insecure: bool,
    by_chain: Option<Arc<WebPkiServerVerifier>>,
    pinned: Vec<CertificateDer<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
}

type Signed = Result<HandshakeSignatureValid, rustls::Error>;

impl Verifier {
    /// A signature by an unchecked certificate proves nothing, and rustls cannot read one of X.509 v1.
    fn unless_insecure(&self, verify: impl FnOnce() -> Signed) -> Signed {
        if self.insecure { Ok(HandshakeSignatureValid::assertion()) } else { verify() }
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        served: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if self.insecure {
            return Ok(ServerCertVerified::assertion());
        }
        if self.pinned.contains(served) {
            let (_, parsed) =
                x509_parser::parse_x509_certificate(served).map_err(|_| CertificateError::BadEncoding)?;
            if !parsed.validity().is_valid() {
                return Err(CertificateError::Expired.into());
            }
            rustls::client::verify_server_name(&ParsedCertificate::try_from(served)?, name)?;
            return Ok(ServerCertVerified::assertion());
        }
        let by_chain = self.by_chain.as_ref().ok_or(CertificateError::UnknownIssuer)?;
        by_chain.verify_server_cert(served, intermediates, name, ocsp, now)
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Signed {
        self.unless_insecure(|| verify_tls12_signature(message, certificate, signature, &self.algorithms))
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Signed {
        self.unless_insecure(|| verify_tls13_signature(message, certificate, signature, &self.algorithms))
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
