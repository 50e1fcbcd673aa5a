//! Calls to a running server, with failures in words that say what to try.

use std::path::{Path, PathBuf};

use baton_rollout::Span;
use bytes::Bytes;
use http::header::AUTHORIZATION;
use http::{HeaderValue, Method, StatusCode};
use reqwest::blocking::{ClientBuilder, RequestBuilder};
use reqwest::{Certificate, Identity};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use url::{Host, Url};

use super::Error;
use crate::repository::text;

#[derive(Debug, Default, clap::Args)]
#[command(next_help_heading = "Security")]
pub struct Credentials {
    /// A bearer token; prefer the variable, which other users cannot see
    #[arg(long, env = "BATON_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// Trust the authorities in this PEM file instead of the system's
    #[arg(long, env = "BATON_CA_CERT", value_name = "FILE")]
    ca_cert: Option<PathBuf>,
    /// Present this PEM certificate chain, for mutual TLS
    #[arg(long, env = "BATON_CLIENT_CERT", value_name = "FILE", requires = "client_key")]
    client_cert: Option<PathBuf>,
    /// That certificate's PEM private key
    #[arg(long, env = "BATON_CLIENT_KEY", value_name = "FILE", requires = "client_cert")]
    client_key: Option<PathBuf>,
}

pub struct Client {
    http: reqwest::blocking::Client,
    url: Url,
    timeout: Span,
    /// The port that the command needs, for when another one answers.
    port: &'static str,
}

/// A bare `host:port` means plain HTTP.
pub fn parse_url(typed: &str) -> Result<Url, String> {
    let whole = if typed.contains("://") { typed.to_owned() } else { format!("http://{typed}") };
    let url = Url::parse(&whole).map_err(|error| error.to_string())?;
    match url.scheme() {
        "http" | "https" => Ok(url),
        _ => Err("it must start with http:// or https://".into()),
    }
}

impl Client {
    pub fn new(
        url: &Url,
        timeout: Span,
        credentials: &Credentials,
        port: &'static str,
    ) -> Result<Self, Error> {
        let mut builder = ClientBuilder::new().timeout(timeout.0).redirect(reqwest::redirect::Policy::none());
        if is_loopback(url) {
            builder = builder.no_proxy();
        }
        let http = credentials.apply(builder, url.scheme() == "https")?.build();
        let http = http.map_err(|error| Error::Usage(format!("cannot set up TLS: {}", cause(&error))))?;
        Ok(Self { http, url: url.clone(), timeout, port })
    }

    pub fn request(&self, method: Method, path: &[&str]) -> RequestBuilder {
        let mut url = self.url.clone();
        url.path_segments_mut().expect("an HTTP URL has a path").pop_if_empty().extend(path);
        self.http.request(method, url)
    }

    pub fn get<T: DeserializeOwned>(&self, path: &[&str]) -> Result<T, Error> {
        serde_json::from_slice(&self.send(self.request(Method::GET, path))?).map_err(|_| self.stranger())
    }

    /// The body of a successful answer.
    pub fn send(&self, request: RequestBuilder) -> Result<Bytes, Error> {
        #[derive(Deserialize)]
        struct Refusal {
            error: String,
        }
        let response = request.send().map_err(|error| self.unreachable(&error))?;
        let (status, is_inference) = (response.status(), response.url().path().contains("/v2/"));
        let body = response.bytes().map_err(|error| self.unreachable(&error))?;
        Err(Error::Refused(match (status, serde_json::from_slice(&body)) {
            _ if status.is_success() => return Ok(body),
            (StatusCode::UNAUTHORIZED, _) if is_inference => {
                "the server needs a valid token; set BATON_TOKEN or --token".into()
            }
            (_, Ok(Refusal { error })) if is_inference => error,
            _ if status.is_client_error() => return Err(self.stranger()),
            _ => format!("{} answered {status}", self.origin()),
        }))
    }

    /// For an answer that the right port would not give.
    pub fn stranger(&self) -> Error {
        Error::Refused(format!("{} is not {}; change --url", self.origin(), self.port))
    }

    fn unreachable(&self, error: &reqwest::Error) -> Error {
        let (cause, port) = (cause(error), self.port);
        let advice = if error.is_timeout() {
            format!("It was given {}; raise --timeout if it is slow", self.timeout)
        } else if cause.contains("refused") {
            format!("Start one with `baton serve PATH`, or point --url at {port}")
        } else if cause.contains("UnknownIssuer") {
            "Give the authority that signed its certificate with --ca-cert".into()
        } else if cause.contains("CaUsedAsEndEntity") {
            "Its certificate is marked as an authority; make one with `-addext basicConstraints=CA:FALSE`"
                .into()
        } else if cause.contains("CertificateRequired") {
            "Give a certificate with --client-cert and --client-key".into()
        } else if self.url.scheme() == "https" {
            format!("Check that --url is {port}, that it has TLS on, and whether it needs --client-cert")
        } else {
            format!("Check that --url is {port}, and starts with https:// if that has TLS on")
        };
        Error::Unreachable(format!("no server answers at {}: {cause}. {advice}", self.origin()))
    }

    /// Leaves out any password.
    fn origin(&self) -> String {
        self.url.origin().ascii_serialization()
    }
}

impl Credentials {
    fn apply(&self, mut builder: ClientBuilder, tls: bool) -> Result<ClientBuilder, Error> {
        if let Some(token) = self.token.as_deref().map(str::trim).filter(|token| !token.is_empty()) {
            let mut header = HeaderValue::try_from(format!("Bearer {token}"))
                .map_err(|_| Error::Usage("the token must be one line of text".into()))?;
            header.set_sensitive(true);
            builder = builder.default_headers([(AUTHORIZATION, header)].into_iter().collect());
        }
        if !tls {
            if self.ca_cert.is_some() || self.client_cert.is_some() {
                return Err(Error::Usage("--ca-cert and --client-cert need a --url with https://".into()));
            }
            // Otherwise the system's authorities are read, and a machine may have none.
            return Ok(builder.tls_certs_only([]));
        }
        if let Some(path) = &self.ca_cert {
            let authorities = Certificate::from_pem_bundle(read("--ca-cert", path)?.as_bytes()).ok();
            let none = || Error::Usage("--ca-cert holds no PEM certificate".into());
            builder = builder.tls_certs_only(authorities.filter(|it| !it.is_empty()).ok_or_else(none)?);
        }
        if let (Some(certificate), Some(key)) = (&self.client_cert, &self.client_key) {
            let pem = read("--client-cert", certificate)? + "\n" + &read("--client-key", key)?;
            let not_pem =
                |_| Error::Usage("--client-cert and --client-key must be PEM, the key unencrypted".into());
            builder = builder.identity(Identity::from_pem(pem.as_bytes()).map_err(not_pem)?);
        }
        Ok(builder)
    }
}

fn read(flag: &str, path: &Path) -> Result<String, Error> {
    text::read(path).map_err(|error| Error::Usage(format!("cannot read {flag} {}: {error}", path.display())))
}

fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    }
}

fn cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), cause)
}
