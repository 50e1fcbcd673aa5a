//! A source's address, taken apart.

use std::fmt;
use std::path::{Component, Path, PathBuf};

use baton_rollout::{Failure, Reason};
use object_store::path::Path as Key;
use url::Url;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Cloud {
    S3,
    Gcs,
    Azure,
}

const SCHEMES: [(&str, Cloud); 3] = [("s3", Cloud::S3), ("gs", Cloud::Gcs), ("az", Cloud::Azure)];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Location {
    /// Always absolute.
    Local(PathBuf),
    Bucket {
        cloud: Cloud,
        bucket: String,
        prefix: Key,
    },
}

impl Location {
    /// Keys are taken as written, as the clouds' own tools take them. Only `file://` is percent-decoded.
    pub fn parse(uri: &str) -> Result<Self, Failure> {
        let invalid = |problem: &str| Failure::new(Reason::InvalidSource, format!("{uri:?} {problem}"));
        let Some((scheme, rest)) = uri.split_once("://") else {
            if let Some((scheme, _)) = SCHEMES.iter().find(|(name, _)| uri.starts_with(&format!("{name}:"))) {
                return Err(invalid(&format!("must start with {scheme}://, or with ./ if it is a path")));
            }
            return absolute(Path::new(uri)).map(Self::Local).ok_or_else(|| invalid("is not a path"));
        };
        if scheme == "file" {
            let path = Url::parse(uri).ok().and_then(|url| url.to_file_path().ok());
            return path.map(Self::Local).ok_or_else(|| invalid("needs an absolute path: file:///models"));
        }
        let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
        // Neither message repeats the address, which may hold a password or a token.
        let Some(&(_, cloud)) = SCHEMES.iter().find(|(name, _)| *name == scheme) else {
            let message = format!("{scheme}:// is not a source; use a path, file://, s3://, gs:// or az://");
            return Err(Failure::new(Reason::InvalidSource, message));
        };
        if bucket.is_empty() || !bucket.bytes().all(|c| c.is_ascii_alphanumeric() || b"-._".contains(&c)) {
            let message = format!("expected {scheme}://BUCKET/PATH, with the endpoint and keys set apart");
            return Err(Failure::new(Reason::InvalidSource, message));
        }
        let prefix = Key::parse(prefix).map_err(|_| invalid("has an empty, `.` or `..` part"))?;
        Ok(Self::Bucket { cloud, bucket: bucket.to_owned(), prefix })
    }

    /// The last part of the address.
    pub fn name(&self) -> &str {
        match self {
            Self::Local(path) => path.file_name().and_then(|name| name.to_str()).unwrap_or("model"),
            Self::Bucket { bucket, prefix, .. } => prefix.filename().unwrap_or(bucket),
        }
    }

    pub fn parent(&self) -> Self {
        match self {
            Self::Local(path) => Self::Local(path.parent().unwrap_or(path).to_owned()),
            Self::Bucket { cloud, bucket, prefix } => {
                let prefix = prefix.parent().unwrap_or_default();
                Self::Bucket { cloud: *cloud, bucket: bucket.clone(), prefix }
            }
        }
    }

    /// The address of `key` under this one, for messages.
    pub fn describe(&self, key: &str) -> String {
        format!("{self}/{key}").trim_end_matches('/').to_owned()
    }
}

/// Links stay unresolved, so that moving one publishes what it then points at.
fn absolute(path: &Path) -> Option<PathBuf> {
    let path = std::path::absolute(path).ok()?;
    match path.components().next_back() {
        Some(Component::ParentDir) => path.canonicalize().ok(),
        _ => Some(path.components().collect()),
    }
}

impl fmt::Display for Location {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Local(path) => path.display().fmt(formatter),
            Self::Bucket { cloud, bucket, prefix } => {
                let scheme = SCHEMES.iter().find(|(_, other)| other == cloud).map_or("", |(name, _)| name);
                formatter.write_str(format!("{scheme}://{bucket}/{prefix}").trim_end_matches('/'))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_have_one_spelling_and_a_name() {
        for (uri, spelled, name) in [
            ("s3://models", "s3://models", "models"),
            ("gs://models/team/res net/", "gs://models/team/res net", "res net"),
            ("az://models/100%", "az://models/100%", "100%"),
            ("/srv//models/./", "/srv/models", "models"),
            ("file:///srv/my%20models", "/srv/my models", "my models"),
        ] {
            let location = Location::parse(uri).unwrap();
            assert_eq!((location.to_string().as_str(), location.name()), (spelled, name));
        }
    }

    #[test]
    fn bad_addresses_are_refused_without_repeating_a_password() {
        for uri in ["", "s3://", "s3://a/../b", "s3://me:hunter2@host/a", "https://h/m?hunter2", "file://a/b"]
        {
            let failure = Location::parse(uri).unwrap_err();
            assert_eq!(failure.reason, Reason::InvalidSource, "{uri}");
            assert!(!failure.message.contains("hunter2"));
        }
    }
}
