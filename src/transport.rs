//! What every HTTP client here needs: a bounded body, and a failure in words that say what to do.

use std::error::Error;

/// The outer layers of a transport error only say that there was one.
pub fn root_cause(error: &(dyn Error + 'static)) -> String {
    std::iter::successors(Some(error), |&error| error.source()).last().map_or_default(ToString::to_string)
}

/// The fix for a `cause` that is about a certificate. `roots` names the setting that holds the authorities.
pub fn certificate_advice(cause: &str, roots: &str) -> Option<String> {
    let has = |words: &[&str]| words.iter().any(|word| cause.contains(word));
    Some(match () {
        () if has(&["CertificateRequired"]) => "it wants a client certificate".into(),
        () if has(&["received fatal alert"]) => {
            "check the client certificate, and that it speaks TLS 1.2 or later".into()
        }
        () if has(&["corrupt message"]) => "it does not speak TLS there, so try http://".into(),
        () if !has(&["invalid peer certificate"]) => return None,
        () if has(&["UnsupportedCertVersion"]) => {
            "the certificate is X.509 v1, and must be reissued as v3".into()
        }
        () if has(&["UnsupportedSignature"]) => {
            "the certificate must be signed with RSA, P-256, P-384 or Ed25519, and not over SHA-1".into()
        }
        () if has(&["not valid for name", "NotValidForName"]) => {
            "use a name that the certificate lists, or reissue it".into()
        }
        () if has(&["xpired", "not valid yet", "NotValidYet"]) => {
            "renew the certificate, or correct this machine's clock".into()
        }
        () => format!("{roots} must hold the authority that signed a certificate for this host"),
    })
}

/// `None` as soon as it has more than `limit` bytes.
pub async fn read_body(response: &mut reqwest::Response, limit: usize) -> reqwest::Result<Option<Vec<u8>>> {
    let announced = response.content_length().and_then(|length| usize::try_from(length).ok());
    let mut body = Vec::with_capacity(announced.filter(|&length| length <= limit).unwrap_or_default());
    while let Some(chunk) = response.chunk().await? {
        if body.len() + chunk.len() > limit {
            return Ok(None);
        }
        body.extend_from_slice(&chunk);
    }
    Ok(Some(body))
}

#[cfg(test)]
mod tests {
    use rustls::{AlertDescription, CertificateError, InvalidMessage};

    use super::*;

    /// Only the text of these survives the layers above rustls, so this holds it to the real one.
    #[test]
    fn each_failure_of_tls_has_its_own_advice() {
        for (error, words) in [
            (CertificateError::UnknownIssuer.into(), "ROOTS must hold"),
            (CertificateError::BadSignature.into(), "ROOTS must hold"),
            (CertificateError::Expired.into(), "renew"),
            (CertificateError::NotValidYet.into(), "clock"),
            (CertificateError::NotValidForName.into(), "a name that"),
            (rustls::Error::AlertReceived(AlertDescription::CertificateRequired), "wants a client"),
            (rustls::Error::AlertReceived(AlertDescription::UnknownCA), "check the client"),
            (InvalidMessage::InvalidContentType.into(), "http://"),
        ] {
            assert!(certificate_advice(&error.to_string(), "ROOTS").unwrap().contains(words), "{error}");
        }
        assert_eq!(certificate_advice("Connection refused", "ROOTS"), None);
    }
}
