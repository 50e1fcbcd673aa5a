//! The names of a version's classes.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Deserialize;

pub const FILE: &str = "labels.txt";
pub const HUGGING_FACE_FILE: &str = "config.json";

/// Bounds the table that one large index in `id2label` could ask for.
const MAX_INDEX: usize = 1_000_000;

/// Each list is indexed by class. An empty label is a class with none.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Labels {
    /// From `labels.txt`, or else `id2label` in `config.json`.
    pub default: Option<Arc<[String]>>,
    /// Whether `default` gives each label's class number, so that no stray line can have shifted them.
    pub numbered: bool,
    /// Whether `config.json` says that any number of the classes can apply to one row.
    pub multi_label: bool,
    /// From `label_filename` in `config.pbtxt`.
    pub by_output: BTreeMap<String, Arc<[String]>>,
}

impl Labels {
    pub fn is_empty(&self) -> bool {
        self.default.as_ref().is_none_or(|names| names.is_empty()) && self.by_output.is_empty()
    }
}

/// One class a line. Space around a label is not part of it.
pub fn from_lines(text: &str) -> Arc<[String]> {
    text.trim_end().lines().map(|line| line.trim().to_owned()).collect()
}

#[derive(Debug, thiserror::Error)]
pub enum InvalidId2Label {
    #[error("id2label must map class numbers to text: {0}")]
    Json(#[from] serde_json::Error),
    #[error("id2label has class {0}, and the limit is {MAX_INDEX}")]
    TooLarge(usize),
}

/// `None` for a `config.json` that has no `id2label`, whatever else it holds.
pub fn from_hugging_face(text: &str) -> Result<Option<Arc<[String]>>, InvalidId2Label> {
    #[derive(Deserialize)]
    struct Config {
        id2label: Option<BTreeMap<usize, String>>,
    }
    if !text.contains("\"id2label\"") {
        return Ok(None);
    }
    let mut names = serde_json::from_str::<Config>(text)?.id2label.unwrap_or_default();
    match names.keys().next_back() {
        None => Ok(None),
        Some(&last) if last > MAX_INDEX => Err(InvalidId2Label::TooLarge(last)),
        Some(&last) => Ok(Some((0..=last).map(|index| names.remove(&index).unwrap_or_default()).collect())),
    }
}

pub fn is_multi_label(hugging_face_config: &str) -> bool {
    #[derive(Deserialize)]
    struct Config {
        problem_type: String,
    }
    let config = serde_json::from_str::<Config>(hugging_face_config);
    config.is_ok_and(|config| config.problem_type == "multi_label_classification")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_blank_line_keeps_its_class_number() {
        for text in ["\ncat\n\nb:ird, x", "\ncat \n \nb:ird, x\n\n"] {
            assert_eq!(*from_lines(text), ["", "cat", "", "b:ird, x"]);
        }
    }

    #[test]
    fn id2label_is_ordered_by_number() {
        let labels =
            from_hugging_face(r#"{"id2label": {"10": "ten", "2": "two"}, "other": 1}"#).unwrap().unwrap();
        assert_eq!((labels.len(), &*labels[2], &*labels[3], &*labels[10]), (11, "two", "", "ten"));
        assert_eq!(from_hugging_face(r#"{"id2label": null}"#).unwrap(), None);
        assert_eq!(from_hugging_face("// not even JSON").unwrap(), None);
        assert!(from_hugging_face(r#"{"id2label": {"99999999999": "x"}}"#).is_err());
    }
}
