//! The files that hold certificates and tokens, read at the start and again whenever they change.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use crate::api::Tokens;
use crate::api::net::{Tls, TlsError};
use crate::repository::text;

const POLL_PERIOD: Duration = Duration::from_millis(500);

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Security")]
pub struct CredentialOptions {
    /// Serve HTTP and gRPC over TLS with this PEM certificate chain
    #[arg(long, env = "BATON_TLS_CERT", value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's PEM private key
    #[arg(long, env = "BATON_TLS_KEY", value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Require client certificates signed by an authority in this PEM file
    #[arg(long, env = "BATON_TLS_CLIENT_CA", value_name = "FILE", requires = "tls_cert")]
    tls_client_ca: Option<PathBuf>,
    /// Require one of this file's bearer tokens, one a line
    #[arg(long, env = "BATON_TOKEN_FILE", value_name = "FILE")]
    token_file: Option<PathBuf>,
}

#[derive(Debug, thiserror::Error)]
pub enum CredentialError {
    #[error("cannot read {flag} {}: {problem}", path.display())]
    Unreadable { flag: &'static str, path: PathBuf, problem: std::io::Error },
    #[error("--token-file holds no token, so every caller is refused")]
    NoTokens,
    #[error(transparent)]
    Tls(#[from] TlsError),
}

/// The certificate, the key and the client authorities.
type TlsTexts = (String, String, Option<String>);

pub struct Credentials {
    options: CredentialOptions,
    pub tls: Option<Arc<Tls>>,
    pub tokens: Option<Arc<Tokens>>,
    tls_files: Changes<Option<TlsTexts>>,
    token_file: Changes<Option<String>>,
}

impl Credentials {
    pub fn read(options: CredentialOptions) -> Result<Self, CredentialError> {
        let (tls_texts, token_text) = (options.read_tls()?, options.read_tokens()?);
        let tls = tls_texts.as_ref().map(parse_tls).transpose()?.map(Arc::new);
        let tokens = token_text.as_ref().map(|_| Arc::<Tokens>::default());
        if tokens.iter().zip(&token_text).any(|(tokens, text)| tokens.replace(text) == 0) {
            return Err(CredentialError::NoTokens);
        }
        Ok(Self {
            options,
            tls,
            tokens,
            tls_files: Changes::from(tls_texts),
            token_file: Changes::from(token_text),
        })
    }

    /// Applies changes for ever. Unusable files leave the last good ones in force, but an empty token file
    /// revokes every token.
    pub async fn follow(mut self) {
        while self.tls.is_some() || self.tokens.is_some() {
            tokio::time::sleep(POLL_PERIOD).await;
            if let (Some(tls), Some(Some(texts))) =
                (&self.tls, self.tls_files.settled(self.options.read_tls()))
            {
                match parse_tls(&texts).map(|next| tls.replace(next)) {
                    Ok(()) => tracing::info!("reloaded the TLS certificates"),
                    Err(error) => tracing::error!("{error}; keeping the previous certificates"),
                }
            }
            if let (Some(tokens), Some(Some(text))) =
                (&self.tokens, self.token_file.settled(self.options.read_tokens()))
            {
                match tokens.replace(&text) {
                    0 => tracing::error!("{}", CredentialError::NoTokens),
                    count => tracing::info!(count, "reloaded the tokens"),
                }
            }
        }
    }
}

impl CredentialOptions {
    fn read_tls(&self) -> Result<Option<TlsTexts>, CredentialError> {
        let (Some(certificate), Some(key)) = (&self.tls_cert, &self.tls_key) else { return Ok(None) };
        let authorities =
            self.tls_client_ca.as_deref().map(|path| read("--tls-client-ca", path)).transpose()?;
        Ok(Some((read("--tls-cert", certificate)?, read("--tls-key", key)?, authorities)))
    }

    fn read_tokens(&self) -> Result<Option<String>, CredentialError> {
        self.token_file.as_deref().map(|path| read("--token-file", path)).transpose()
    }
}

fn parse_tls((certificate, key, authorities): &TlsTexts) -> Result<Tls, TlsError> {
    Tls::new(certificate, key, authorities.as_deref())
}

fn read(flag: &'static str, path: &Path) -> Result<String, CredentialError> {
    text::read(path).map_err(|problem| CredentialError::Unreadable { flag, path: path.into(), problem })
}

/// Reports contents once they have been read twice alike, so that a half-written file or pair is never used.
struct Changes<T> {
    reported: Result<T, String>,
    previous: Result<T, String>,
}

impl<T: Clone + PartialEq> Changes<T> {
    fn from(initial: T) -> Self {
        Self { reported: Ok(initial.clone()), previous: Ok(initial) }
    }

    fn settled(&mut self, read: Result<T, CredentialError>) -> Option<T> {
        let read = read.map_err(|error| error.to_string());
        if std::mem::replace(&mut self.previous, read.clone()) != read || self.reported == read {
            return None;
        }
        self.reported = read.clone();
        read.inspect_err(|error| tracing::error!("{error}; keeping what it held before")).ok()
    }
}
