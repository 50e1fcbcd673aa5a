//! The labels that a version which is pushed without any takes from the one before it.

use std::collections::BTreeMap;

use baton_rollout::{Failure, Reason, Version};
use bytes::Bytes;

use super::layout::Folder;
use super::survey::Surveyor;
use super::{Bundle, config, labels, text};

const MAX_BYTES: u64 = 64 << 20;

/// What one version's own folder says about its classes.
pub struct Inheritance {
    pub version: Version,
    files: BTreeMap<&'static str, Bytes>,
    /// Whether its own `config.pbtxt` names label files, which mean nothing apart from it.
    has_configured_labels: bool,
}

impl Inheritance {
    /// `None` if the version has no labels of its own.
    pub(super) async fn read(
        surveyor: &Surveyor,
        version: Version,
        own: &Folder<'_>,
    ) -> Result<Option<Self>, Failure> {
        let mut files = BTreeMap::new();
        for name in [labels::FILE, labels::HUGGING_FACE_FILE] {
            let Some(object) = own.get(name).filter(|object| object.size <= MAX_BYTES) else { continue };
            let bytes = surveyor.backend.read(object).await?;
            let text = text::decode(&bytes).unwrap_or_default();
            let is_about_classes = match name {
                labels::FILE => !text.trim().is_empty(),
                _ => {
                    labels::is_multi_label(&text)
                        || labels::from_hugging_face(&text).is_ok_and(|it| it.is_some())
                }
            };
            files.extend(is_about_classes.then(|| (name, bytes.clone())));
        }
        let config = surveyor.config(own).await?.unwrap_or_default();
        let has_configured_labels =
            config.is_some_and(|config| config.output.iter().any(|output| !output.label_filename.is_empty()));
        Ok((has_configured_labels || !files.is_empty()).then_some(Self {
            version,
            files,
            has_configured_labels,
        }))
    }

    /// The files to add to `bundle`, by name. Fails if the labels cannot simply be copied.
    pub fn files_for(&self, bundle: &Bundle) -> Result<Vec<(&'static str, Bytes)>, Failure> {
        if self.has_configured_labels {
            return Err(self.refusal(format_args!("they belong to its {}", config::FILE)));
        }
        let is_free = |name: &&&str| !bundle.held.checksums.contains_key(**name);
        match self.files.keys().find(|name| !is_free(name)) {
            Some(name) => {
                Err(self.refusal(format_args!("the new {name} would replace the one that has them")))
            }
            None => Ok(self.files.iter().map(|(name, bytes)| (*name, bytes.clone())).collect()),
        }
    }

    pub fn refusal(&self, why: impl std::fmt::Display) -> Failure {
        let message = format!(
            "version {} has labels and this model has none. They cannot be carried over, since {why}. Put the \
             model in a folder with its labels, or give --no-labels",
            self.version
        );
        Failure::new(Reason::InvalidConfig, message)
    }
}
