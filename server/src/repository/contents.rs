//! Which files make up a version, and which of them is the model: pure.

use std::collections::BTreeSet;

use baton_proto::inference::ModelConfig;
use baton_rollout::{Failure, Reason};

use super::layout::{Folder, is_onnx};
use super::text::shell_word;
use super::{config, labels, manifest};

const SAVED_MODEL: &str = "saved_model.pb";

/// The default file names of Triton's other backends.
const FOREIGN: [(&str, &str); 6] = [
    ("model.plan", "a TensorRT plan"),
    ("model.pt", "a TorchScript model"),
    ("model.py", "a model for Triton's Python backend"),
    ("model.graphdef", "a TensorFlow graph"),
    ("model.xml", "an OpenVINO model"),
    ("model.dali", "a DALI pipeline"),
];

/// The version's own files, plus those of the model's folder that apply to it and that it does not
/// override. The manifest and what is plainly another copy of the model are left out.
pub fn select<'a>(
    own: &Folder<'a>,
    shared: &Folder<'a>,
    config: Option<&ModelConfig>,
    model: &str,
) -> Folder<'a> {
    let is_spare = |name: &str| {
        name == manifest::FILE
            || name == SAVED_MODEL
            || name.starts_with("variables/")
            || (is_onnx(name) && name != model)
    };
    let mut files: Folder =
        own.iter().filter(|(name, _)| !is_spare(name)).map(|(name, it)| (*name, *it)).collect();
    for name in shared_names(config) {
        if let Some((name, object)) = shared.get_key_value(name.as_str()) {
            files.entry(name).or_insert(object);
        }
    }
    files
}

/// The files of a model's folder that apply to its versions.
pub fn shared_names(config: Option<&ModelConfig>) -> BTreeSet<String> {
    let named = config.into_iter().flat_map(config::named_files);
    named.chain([config::FILE.into(), labels::FILE.into()]).collect()
}

/// The model file among `names`. While there is none, the failure is `IncompleteUpload`.
/// `folder` is the version's address, for messages.
pub fn model_file<'a>(
    names: &[&'a str],
    config: Option<&ModelConfig>,
    folder: &str,
) -> Result<&'a str, Failure> {
    let chosen = config.map(|config| config.default_model_filename.as_str()).filter(|name| !name.is_empty());
    let wanted = chosen.unwrap_or("model.onnx");
    // Triton keeps a model that has external data in a folder with the model file's name.
    let nested = format!("{wanted}/model.onnx");
    if let Some(name) = names.iter().find(|name| **name == wanted || **name == nested) {
        return Ok(name);
    }
    if chosen.is_some() {
        let message = format!("{folder} has no {wanted}, which default_model_filename names");
        return Err(Failure::new(Reason::IncompleteUpload, message));
    }
    let candidates: Vec<&str> =
        names.iter().copied().filter(|name| is_onnx(name) && !name.contains('/')).collect();
    match candidates[..] {
        [only] => Ok(only),
        [] => Err(no_onnx_file(names, folder)),
        _ => {
            let message = format!(
                "{folder} holds several models ({}); name one model.onnx, or set default_model_filename",
                candidates.join(", ")
            );
            Err(Failure::new(Reason::InvalidModel, message))
        }
    }
}

fn no_onnx_file(names: &[&str], folder: &str) -> Failure {
    let saved_model = names.iter().find_map(|name| name.strip_suffix(SAVED_MODEL));
    let message = if let Some(subfolder) = saved_model {
        let is_remote = folder.contains("://");
        let (step, here) = if is_remote {
            ("download it and, in its folder, convert it", ".")
        } else {
            ("convert it", folder)
        };
        let input = shell_word(format!("{here}/{subfolder}").trim_end_matches('/'));
        let output = shell_word(&format!("{here}/model.onnx"));
        format!(
            "{folder} holds a TensorFlow SavedModel and no .onnx file; {step} with: \
             python -m tf2onnx.convert --saved-model {input} --output {output}"
        )
    } else if let Some((_, kind)) = FOREIGN.iter().find(|(name, _)| names.contains(name)) {
        format!("{folder} holds {kind} and no .onnx file; Baton serves only ONNX")
    } else {
        return Failure::new(Reason::IncompleteUpload, format!("{folder} has no .onnx file"));
    };
    Failure::new(Reason::UnsupportedModel, message)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::repository::layout::{Layout, tests::objects};

    #[test]
    fn the_model_file_is_found_or_the_reason_given() {
        let cases: [(&[&str], _); 7] = [
            (&["a.onnx", "model.onnx"], Ok("model.onnx")),
            (&["Net.ONNX", "saved_model.pb"], Ok("Net.ONNX")),
            (&["model.onnx/model.onnx", "model.onnx/weights"], Ok("model.onnx/model.onnx")),
            (&["a.onnx", "b.onnx"], Err(Reason::InvalidModel)),
            (&["labels.txt"], Err(Reason::IncompleteUpload)),
            (&["model.plan"], Err(Reason::UnsupportedModel)),
            (&["model.savedmodel/saved_model.pb"], Err(Reason::UnsupportedModel)),
        ];
        for (names, expected) in cases {
            assert_eq!(model_file(names, None, "m/1").map_err(|failure| failure.reason), expected);
        }
    }

    #[test]
    fn a_saved_model_gets_a_command_that_can_be_pasted() {
        let message = model_file(&["saved_model.pb"], None, "/my models/1").unwrap_err().message;
        let command =
            "python -m tf2onnx.convert --saved-model '/my models/1' --output '/my models/1/model.onnx'";
        assert!(message.ends_with(command), "{message}");
    }

    #[test]
    fn a_version_takes_only_the_shared_files_that_apply() {
        let objects = objects(&[
            "1/baton-manifest.json",
            "1/labels.txt",
            "1/model.onnx",
            "1/older.onnx",
            "classes.txt",
            "config.pbtxt",
            "labels.txt",
            "notes.txt",
        ]);
        let (models, _) = Layout::Model.split(&objects, "m");
        let config = config::parse(br#"output { name: "y" label_filename: "classes.txt" }"#).unwrap();
        let files = select(&models["m"].versions[&1], &models["m"].shared, Some(&config), "model.onnx");
        let keys: Vec<_> = files.values().map(|object| object.key.as_str()).collect();
        assert_eq!(keys, ["classes.txt", "config.pbtxt", "1/labels.txt", "1/model.onnx"]);
    }
}
