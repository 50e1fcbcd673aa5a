//! The clouds' usual variables, from the environment and from a folder with one file for each.

use std::collections::BTreeMap;
use std::path::Path;
use std::{env, fs};

use baton_rollout::{Failure, Reason};

use crate::repository::location::Cloud;
use crate::repository::text;

/// The name under which cert-manager and Kubernetes put a CA in a Secret.
const CA: &str = "ca.crt";

/// Variables that name a file, and the name under which that file's text is kept.
const POINTERS: [(&str, &str); 2] = [("AWS_CA_BUNDLE", CA), ("GOOGLE_APPLICATION_CREDENTIALS", "(its text)")];

/// Two are equal until a credential rotates. It has no `Debug`, so that it cannot be logged.
#[derive(PartialEq, Eq)]
pub struct Variables(BTreeMap<String, String>);

impl Variables {
    /// A file in `folder` overrides the environment. Blocks.
    pub fn read(cloud: Cloud, folder: Option<&Path>) -> Result<Self, Failure> {
        let prefix = match cloud {
            Cloud::S3 => "AWS_",
            Cloud::Gcs => "GOOGLE_",
            Cloud::Azure => "AZURE_",
        };
        let mut values: BTreeMap<String, String> = env::vars_os()
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
            .filter(|(name, value)| name.starts_with(prefix) && !value.is_empty())
            .collect();
        for (variable, kept_as) in POINTERS {
            if let Some(path) = values.get(variable) {
                values.insert(kept_as.to_owned(), read_text(Path::new(path))?);
            }
        }
        if let Some(folder) = folder {
            for entry in fs::read_dir(folder).map_err(|error| unreadable(folder, error))? {
                let path = entry.map_err(|error| unreadable(folder, error))?.path();
                let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
                if let Some((_, kept_as)) = POINTERS.iter().find(|(variable, _)| *variable == name) {
                    // Here the file holds the content itself, as a Secret's key does.
                    values.insert((*kept_as).to_owned(), read_text(&path)?);
                    values.insert(name, path.to_string_lossy().into_owned());
                } else if name.starts_with(prefix) || name == CA {
                    values.insert(name, read_text(&path)?);
                }
            }
        }
        Ok(Self(values))
    }

    /// The value of the first of `names` that is set and not empty.
    pub fn get(&self, names: &[&str]) -> Option<&str> {
        names.iter().filter_map(|name| self.0.get(*name)).map(String::as_str).find(|value| !value.is_empty())
    }

    /// PEM certificates to trust beside the system's.
    pub fn ca(&self) -> Option<&str> {
        self.get(&[CA])
    }
}

#[cfg(test)]
impl From<&[(&str, &str)]> for Variables {
    fn from(pairs: &[(&str, &str)]) -> Self {
        Self(pairs.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())).collect())
    }
}

/// Trimmed, because `echo key > file` adds a newline.
fn read_text(path: &Path) -> Result<String, Failure> {
    Ok(text::read(path).map_err(|error| unreadable(path, error))?.trim().to_owned())
}

fn unreadable(path: &Path, error: impl std::fmt::Display) -> Failure {
    Failure::new(Reason::MissingCredentials, format!("cannot read {}: {error}", path.display()))
}
