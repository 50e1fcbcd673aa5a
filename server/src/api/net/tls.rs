//! TLS and mutual TLS, with certificates that can be replaced while serving.

use std::sync::Arc;

use arc_swap::ArcSwap;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{self, RootCertStore, ServerConfig};

use super::Protocol;

#[derive(Debug, thiserror::Error)]
pub enum TlsError {
    #[error("{0} holds no PEM certificate, or a damaged one")]
    Certificate(&'static str),
    #[error("--tls-key holds no unencrypted PEM private key")]
    Key,
    #[error("--tls-cert and --tls-key cannot be used together: {0}")]
    Pair(rustls::Error),
    #[error("--tls-client-ca cannot be used: {0}")]
    Authority(String),
}

pub struct Tls(ArcSwap<Configs>);

struct Configs {
    http: Arc<ServerConfig>,
    grpc: Arc<ServerConfig>,
}

impl Tls {
    /// Takes PEM texts. With `client_ca`, callers need a certificate that it signed.
    pub fn new(certificate: &str, key: &str, client_ca: Option<&str>) -> Result<Self, TlsError> {
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let builder =
            ServerConfig::builder_with_provider(provider.clone()).with_safe_default_protocol_versions();
        let builder = builder.expect("the default provider supports the default versions");
        let builder = match client_ca {
            None => builder.with_no_client_auth(),
            Some(authorities) => {
                let mut roots = RootCertStore::empty();
                for authority in certificates(authorities, "--tls-client-ca")? {
                    roots.add(authority).map_err(|error| TlsError::Authority(error.to_string()))?;
                }
                let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider).build();
                let verifier = verifier.map_err(|error| TlsError::Authority(error.to_string()))?;
                builder.with_client_cert_verifier(verifier)
            }
        };
        let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).map_err(|_| TlsError::Key)?;
        let config = builder
            .with_single_cert(certificates(certificate, "--tls-cert")?, key)
            .map_err(TlsError::Pair)?;
        let speaking = |protocol: &str| {
            let mut config = config.clone();
            config.alpn_protocols = vec![protocol.into()];
            Arc::new(config)
        };
        Ok(Self(ArcSwap::from_pointee(Configs { http: speaking("http/1.1"), grpc: speaking("h2") })))
    }

    /// New connections use `next`'s certificates; open ones keep theirs.
    pub fn replace(&self, next: Self) {
        self.0.store(next.0.into_inner());
    }

    pub(super) fn acceptor(&self, protocol: Protocol) -> TlsAcceptor {
        let configs = self.0.load();
        TlsAcceptor::from(if protocol == Protocol::Http { &configs.http } else { &configs.grpc }.clone())
    }
}

fn certificates(pem: &str, flag: &'static str) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    let parsed: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem.as_bytes()).collect();
    parsed.ok().filter(|certificates| !certificates.is_empty()).ok_or(TlsError::Certificate(flag))
}
