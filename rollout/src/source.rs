//! Where a model's versions are stored.

use std::{borrow::Cow, fmt, str::FromStr, time::Duration};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

/// One model's folder, and how to reach it. Holds no credential.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Source {
    /// A path, or a `file://`, `s3://`, `gs://` or `az://` address.
    pub uri: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub endpoint: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub region: Option<String>,
    /// Allows plain HTTP.
    #[serde(default)]
    pub insecure: bool,
    #[serde(default)]
    pub auth: Auth,
    /// How long an upload without a manifest must stay unchanged to count as complete.
    #[serde(default = "Source::default_settle")]
    pub settle: Span,
    /// Keeps the record of verdicts in the folder too.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub write_history: bool,
}

impl Source {
    pub fn new(uri: impl Into<String>) -> Self {
        Self {
            uri: uri.into(),
            endpoint: None,
            region: None,
            insecure: false,
            auth: Auth::default(),
            settle: Self::default_settle(),
            write_history: false,
        }
    }

    pub fn default_settle() -> Span {
        Span(Duration::from_secs(2))
    }

    /// Whether both name the same files, however they sign in.
    pub fn same_place(&self, other: &Self) -> bool {
        self.uri == other.uri && self.endpoint == other.endpoint
    }
}

/// How to sign in to the store. Environment uses keys or web identity. Anonymous sends no credentials.
/// Instance asks the cloud's metadata service, which no other choice does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum Auth {
    #[default]
    Environment,
    Anonymous,
    Instance,
}

impl FromStr for Auth {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.to_ascii_lowercase().as_str() {
            "environment" => Ok(Self::Environment),
            "anonymous" => Ok(Self::Anonymous),
            "instance" => Ok(Self::Instance),
            _ => Err("expected Environment, Anonymous or Instance"),
        }
    }
}

/// A duration written as text, such as `500ms` or `1m 30s`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Span(pub Duration);

impl FromStr for Span {
    type Err = humantime::DurationError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        humantime::parse_duration(text).map(Self)
    }
}

impl TryFrom<String> for Span {
    type Error = humantime::DurationError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<Span> for String {
    fn from(span: Span) -> Self {
        span.to_string()
    }
}

impl fmt::Display for Span {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_duration(self.0).fmt(formatter)
    }
}

impl JsonSchema for Span {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        "Span".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string", "maxLength": 32, "pattern": "^([0-9]{1,6}(us|ms|s|m|h) ?)+$"})
    }
}
