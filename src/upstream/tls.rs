//! Which certificates the bridge's HTTP clients trust: the system's, and those in the file that
//! `NODE_EXTRA_CA_CERTS` names, which the MCP clients that run on Node trust too.

use std::fmt;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use rustls_platform_verifier::Verifier as SystemVerifier;
use tokio_rustls::rustls::client::danger::{
    HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier,
};
use tokio_rustls::rustls::client::verify_server_name;
use tokio_rustls::rustls::crypto::{self, CryptoProvider, aws_lc_rs};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use tokio_rustls::rustls::server::ParsedCertificate;
use tokio_rustls::rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, OtherError, SignatureScheme,
};

use crate::base::settings::Environment;
use crate::base::sync;

const EXTRA_CERTIFICATES: &str = "NODE_EXTRA_CA_CERTS";

pub fn client_config(environment: &Environment) -> ClientConfig {
    let provider = Arc::new(aws_lc_rs::default_provider());
    let extra_file = environment.get(EXTRA_CERTIFICATES);
    let verifier = Verifier {
        provider: provider.clone(),
        extra_file: extra_file.map(|path| environment.expand_home(path).into()),
        roots: OnceLock::new(),
    };
    let mut config = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .expect("the default provider supports the default versions")
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier))
        .with_no_client_auth();
    config.alpn_protocols = vec![b"http/1.1".into()];
    config
}

#[derive(Debug)]
struct Verifier {
    provider: Arc<CryptoProvider>,
    extra_file: Option<PathBuf>,
    /// The trusted certificates. They are loaded at the first TLS handshake, since loading is slow
    /// and plain HTTP needs none.
    roots: OnceLock<Roots>,
}

#[derive(Debug)]
struct Roots {
    system: Result<SystemVerifier, Error>,
    /// The certificates in `NODE_EXTRA_CA_CERTS`, or why that file gave none. As in Node, a bad
    /// file does not stop connections to servers that the system trusts.
    extra: Result<Vec<CertificateDer<'static>>, String>,
}

impl Verifier {
    fn load_roots(&self) -> Roots {
        let extra = self.extra_file.as_ref().map_or(Ok(Vec::new()), |file| {
            let read = CertificateDer::pem_file_iter(file)
                .and_then(Iterator::collect::<Result<Vec<_>, _>>);
            let mut found = read.map_err(|error| format!("cannot be read: {error}"))?;
            found.retain(|certificate| webpki::anchor_from_trusted_cert(certificate).is_ok());
            if found.is_empty() { Err("holds no PEM certificate".to_owned()) } else { Ok(found) }
        });
        let usable = extra.iter().flatten().cloned();
        Roots { system: SystemVerifier::new_with_extra_roots(usable, self.provider.clone()), extra }
    }
}

impl Roots {
    fn contains(&self, certificate: &CertificateDer<'_>) -> bool {
        self.extra.iter().flatten().any(|extra| extra == certificate)
            || sync::block_in_place(rustls_native_certs::load_native_certs)
                .certs
                .contains(certificate)
    }

    fn untrusted(&self, reason: impl fmt::Display) -> Error {
        let fix = match &self.extra {
            Ok(_) => format!(
                "set {EXTRA_CERTIFICATES} in the bridge's environment to a PEM file with the \
                 certificate, or its issuer's"
            ),
            Err(flaw) => format!("the file that {EXTRA_CERTIFICATES} names {flaw}"),
        };
        explained(format!("its certificate is not trusted ({reason}); {fix}"))
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let roots = self.roots.get_or_init(|| sync::block_in_place(|| self.load_roots()));
        let system = roots.system.as_ref().map_err(|error| roots.untrusted(error))?;
        let verdict =
            match system.verify_server_cert(certificate, intermediates, name, ocsp_response, now) {
                // `openssl req -x509` marks a self-signed certificate as an authority's, and webpki
                // refuses those as a server's own. It has checked the dates by then, but not the
                // name.
                Err(error) if is_an_authority(&error) => {
                    if !roots.contains(certificate) {
                        return Err(roots.untrusted("it is self-signed"));
                    }
                    verify_server_name(&ParsedCertificate::try_from(certificate)?, name)
                        .map(|()| ServerCertVerified::assertion())
                }
                verdict => verdict,
            };
        verdict.map_err(|error| match error {
            Error::InvalidCertificate(
                CertificateError::UnknownIssuer | CertificateError::BadSignature,
            ) => roots.untrusted("its issuer is unknown"),
            Error::InvalidCertificate(flaw @ CertificateError::NotValidForNameContext { .. }) => {
                explained(format!("{flaw}; the URL's host must be in its subjectAltName"))
            }
            error => error,
        })
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let algorithms = &self.provider.signature_verification_algorithms;
        crypto::verify_tls12_signature(message, certificate, signature, algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let algorithms = &self.provider.signature_verification_algorithms;
        crypto::verify_tls13_signature(message, certificate, signature, algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.provider.signature_verification_algorithms.supported_schemes()
    }
}

fn is_an_authority(error: &Error) -> bool {
    matches!(error, Error::InvalidCertificate(CertificateError::Other(OtherError(cause)))
        if cause.downcast_ref() == Some(&webpki::Error::CaUsedAsEndEntity))
}

/// Wraps an explanation in a TLS error, so that it appears in the failure of every HTTP client.
fn explained(explanation: String) -> Error {
    Error::Other(OtherError(Box::<dyn std::error::Error + Send + Sync>::from(explanation).into()))
}
