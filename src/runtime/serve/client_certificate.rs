//! Client certificates. The handshake proves only that the client has the key. Who signed it is asked
//! for each request, so that a stranger's certificate does not keep a probe or a token out.

use std::sync::Arc;

use k8s_openapi::api::authentication::v1::UserInfo;
use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{DigitallySignedStruct, DistinguishedName, Error, RootCertStore, SignatureScheme};

use crate::config::tls::crypto;

#[derive(Clone)]
pub struct Authorities(Arc<dyn ClientCertVerifier>);

impl Authorities {
    pub fn new(certificates: Vec<CertificateDer<'static>>) -> Option<Self> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates);
        WebPkiClientVerifier::builder_with_provider(roots.into(), crypto().into()).build().ok().map(Self)
    }

    /// As in Kubernetes, the common name is the user and each organisation is a group.
    pub fn identify(&self, chain: &[CertificateDer<'_>]) -> Option<UserInfo> {
        let (leaf, intermediates) = chain.split_first()?;
        self.0.verify_client_cert(leaf, intermediates, UnixTime::now()).ok()?;
        let (_, parsed) = x509_parser::parse_x509_certificate(leaf).ok()?;
        let subject = parsed.subject();
        let groups = subject.iter_organization().filter_map(|group| group.as_str().ok());
        Some(UserInfo {
            username: Some(subject.iter_common_name().last()?.as_str().ok()?.into()),
            groups: Some(groups.chain(["system:authenticated"]).map(Into::into).collect()),
            ..UserInfo::default()
        })
    }
}

#[derive(Debug)]
pub struct CheckedLater(WebPkiSupportedAlgorithms);

impl Default for CheckedLater {
    fn default() -> Self {
        Self(crypto().signature_verification_algorithms)
    }
}

type Der<'a> = CertificateDer<'a>;
type Signed = Result<HandshakeSignatureValid, Error>;

impl ClientCertVerifier for CheckedLater {
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        _: &Der<'_>,
        _: &[Der<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &Der<'_>,
        signed: &DigitallySignedStruct,
    ) -> Signed {
        verify_tls12_signature(message, leaf, signed, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &Der<'_>,
        signed: &DigitallySignedStruct,
    ) -> Signed {
        verify_tls13_signature(message, leaf, signed, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
