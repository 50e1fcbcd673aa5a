//! Which keys belong to which model and version: pure.

use std::collections::{BTreeMap, BTreeSet};

use baton_rollout::Version;

use super::backend::Object;
use super::{config, history, labels, manifest};

pub const EXPECTED: &str = "<model>/<number>/model.onnx";

/// What the caller knows about a source.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Scope {
    /// It is a root, one model's folder, a folder with an `.onnx` file, or such a file. Folders give names.
    Discover,
    /// It is one model's folder or an `.onnx` file, served under this name.
    Model(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Layout {
    /// `<model>/<number>/`
    Root,
    /// `<number>/`
    Model,
    /// A fresh export: the files of version 1, with no folder around them.
    Export,
    /// This file, as version 1, with its companions.
    File(String),
}

/// Files by their name within a folder.
pub type Folder<'a> = BTreeMap<&'a str, &'a Object>;

/// One model's part of a listing.
#[derive(Default)]
pub struct ModelFolder<'a> {
    pub versions: BTreeMap<Version, Folder<'a>>,
    /// Everything outside the version folders.
    pub shared: Folder<'a>,
}

impl Layout {
    /// `None` while nothing in the listing looks like a model.
    pub fn detect(objects: &[Object]) -> Option<Self> {
        let (mut as_model, mut as_root) = (BTreeSet::new(), BTreeSet::new());
        for object in objects {
            match object.key.split('/').collect::<Vec<_>>()[..] {
                [folder, file] if version_number(folder).is_some() && marks_a_version(file) => {
                    as_model.insert(folder)
                }
                [folder, "model.onnx", _] if version_number(folder).is_some() => as_model.insert(folder),
                [model, folder, _, ..] if version_number(folder).is_some() => as_root.insert((model, folder)),
                _ => false,
            };
        }
        let at_top = |test: fn(&str) -> bool| objects.iter().any(|it| !it.key.contains('/') && test(&it.key));
        if as_root.len() > as_model.len() {
            Some(Self::Root)
        } else if !as_model.is_empty() {
            Some(Self::Model)
        } else {
            at_top(marks_a_version).then_some(Self::Export)
        }
    }

    /// Sorts a listing into models, and names the entries of a root that are not models. `name` is
    /// the model's name unless this is a root.
    pub fn split<'a>(
        &self,
        objects: &'a [Object],
        name: &'a str,
    ) -> (BTreeMap<&'a str, ModelFolder<'a>>, Vec<String>) {
        let all = objects.iter().map(|object| (object.key.as_str(), object));
        let first_version = |files| ModelFolder { versions: [(1, files)].into(), shared: Folder::new() };
        let model = match self {
            Self::Root => return split_root(all.collect()),
            Self::Model => ModelFolder::new(all.collect()),
            Self::Export => {
                let is_wanted = |key: &str| !key.contains('/') || key.starts_with("warmup/");
                first_version(all.filter(|(key, object)| is_wanted(key) && !object.unreadable).collect())
            }
            Self::File(file) if objects.iter().any(|object| object.key == *file) => {
                first_version(all.filter(|(key, _)| accompanies(file, key)).collect())
            }
            Self::File(_) => ModelFolder::default(),
        };
        ([(name, model)].into(), Vec::new())
    }
}

fn split_root(files: Folder<'_>) -> (BTreeMap<&str, ModelFolder<'_>>, Vec<String>) {
    let (folders, loose) = by_first_part(files);
    let mut ignored: Vec<_> = loose.into_keys().map(String::from).collect();
    let mut models = BTreeMap::new();
    for (name, files) in folders {
        let model = ModelFolder::new(files);
        let is_meant =
            |(name, object): (&&str, &&Object)| is_onnx(name) || *name == config::FILE || object.unreadable;
        if !model.versions.is_empty() || model.shared.iter().any(is_meant) {
            models.insert(name, model);
        } else {
            ignored.push(format!("{name}/"));
        }
    }
    (models, ignored)
}

impl<'a> ModelFolder<'a> {
    fn new(files: Folder<'a>) -> Self {
        // Of `7` and `007`, the shorter name is the version.
        let mut folder_of = BTreeMap::<Version, &str>::new();
        for (folder, _) in files.iter().filter_map(|(name, object)| first_part(name, object)) {
            if let Some(number) = version_number(folder) {
                let known = folder_of.entry(number).or_insert(folder);
                *known = std::cmp::min_by_key(*known, folder, |name| name.len());
            }
        }
        let mut model = Self::default();
        for (name, object) in files {
            let within = first_part(name, object).and_then(|(folder, rest)| {
                version_number(folder)
                    .filter(|number| folder_of[number] == folder)
                    .map(|number| (number, rest))
            });
            match within {
                Some((number, rest)) => model.versions.entry(number).or_default().insert(rest, object),
                None => model.shared.insert(name, object),
            };
        }
        model
    }

    /// The entries beside the version folders that hold nothing in `used`. Folders end in `/`.
    pub fn ignored(&self, used: &BTreeSet<String>) -> Vec<String> {
        let is_used =
            |name: &str| [config::FILE, labels::FILE, history::FILE].contains(&name) || used.contains(name);
        let (folders, loose) = by_first_part(self.shared.clone());
        let folders = folders
            .into_iter()
            .filter(|(folder, files)| !files.keys().any(|name| is_used(&format!("{folder}/{name}"))))
            .map(|(folder, _)| format!("{folder}/"));
        folders.chain(loose.into_keys().filter(|name| !is_used(name)).map(String::from)).collect()
    }
}

/// The subfolders of `files`, and the files that are in none.
fn by_first_part(files: Folder<'_>) -> (BTreeMap<&str, Folder<'_>>, Folder<'_>) {
    let (mut folders, mut loose) = (BTreeMap::<_, Folder>::new(), Folder::new());
    for (name, object) in files {
        match first_part(name, object) {
            Some((folder, rest)) => folders.entry(folder).or_default().insert(rest, object),
            None => loose.insert(name, object),
        };
    }
    (folders, loose)
}

/// An unreadable folder counts as a folder that holds one entry with no name.
fn first_part<'a>(name: &'a str, object: &Object) -> Option<(&'a str, &'a str)> {
    name.split_once('/').or((object.unreadable && !name.is_empty()).then_some((name, "")))
}

/// Digits only, within the signed 64 bits that the protocols carry.
pub fn version_number(folder: &str) -> Option<Version> {
    let number: i64 = folder.bytes().all(|c| c.is_ascii_digit()).then(|| folder.parse().ok())??;
    Some(number as Version)
}

pub fn is_onnx(name: &str) -> bool {
    name.rsplit_once('.').is_some_and(|(_, extension)| extension.eq_ignore_ascii_case("onnx"))
}

fn marks_a_version(file: &str) -> bool {
    is_onnx(file) || file == manifest::FILE || file == "saved_model.pb"
}

/// Whether `name` is `model` itself, its labels, or its external data as exporters name it.
fn accompanies(model: &str, name: &str) -> bool {
    let stem = model.rsplit_once('.').map_or(model, |(stem, _)| stem);
    let is_data = name.strip_prefix(model).is_some_and(|suffix| suffix.contains("data") && !is_onnx(name))
        || name.strip_prefix(stem) == Some(".data");
    name == model || is_data || [labels::FILE, labels::HUGGING_FACE_FILE].contains(&name)
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    pub fn objects(keys: &[&str]) -> Vec<Object> {
        let object = |key: &&str| Object {
            key: key.trim_end_matches('!').into(),
            size: 1,
            tag: "tag".into(),
            modified: std::time::UNIX_EPOCH,
            unreadable: key.ends_with('!'),
        };
        keys.iter().map(object).collect()
    }

    #[test]
    fn the_layout_is_told_from_the_keys() {
        let cases: [(&[&str], _); 9] = [
            (&["a/1/model.onnx", "stray.onnx"], Some(Layout::Root)),
            (&["2024/1/model.onnx"], Some(Layout::Root)),
            (&["a/1/model.onnx", "b/1/model.onnx", "1/model.onnx"], Some(Layout::Root)),
            (&["1/net.onnx", "backup/1/model.onnx"], Some(Layout::Model)),
            (&["1/model.onnx/model.onnx"], Some(Layout::Model)),
            (&["3/saved_model.pb"], Some(Layout::Model)),
            (&["model.onnx", "config.json"], Some(Layout::Export)),
            (&["notes.txt", "v1/model.onnx"], None),
            (&[], None),
        ];
        for (keys, expected) in cases {
            assert_eq!(Layout::detect(&objects(keys)), expected, "{keys:?}");
        }
    }

    #[test]
    fn a_root_splits_into_versions_and_ignored_entries() {
        let objects = objects(&[
            "README.md",
            "docs/index.md",
            "m/+4/model.onnx",
            "m/00000123/model.onnx",
            "m/007/model.onnx",
            "m/7/model.onnx",
            "m/8!",
            "m/99999999999999999999/model.onnx",
            "m/classes.txt",
            "m/config.pbtxt",
            "m/model.onnx",
            "m/v2/model.onnx",
            "typo/latest/model.onnx",
        ]);
        let (models, ignored) = Layout::Root.split(&objects, "");
        assert_eq!(ignored, ["README.md", "docs/"]);
        assert_eq!(Vec::from_iter(models["m"].versions.keys()), [&7, &8, &123]);
        assert_eq!(models["m"].versions[&7]["model.onnx"].key, "m/7/model.onnx");
        let ignored = models["m"].ignored(&["classes.txt".into()].into());
        assert_eq!(ignored, ["+4/", "007/", "99999999999999999999/", "v2/", "model.onnx"]);
        assert_eq!(models["typo"].ignored(&BTreeSet::new()), ["latest/"]);
    }

    #[test]
    fn a_single_file_brings_only_its_companions() {
        let objects =
            objects(&["holiday.mp4", "labels.txt", "net.onnx", "net.onnx.data", "net.onnx.bak", "x.onnx"]);
        let (models, _) = Layout::File("net.onnx".into()).split(&objects, "net");
        assert_eq!(
            Vec::from_iter(models["net"].versions[&1].keys().copied()),
            ["labels.txt", "net.onnx", "net.onnx.data"]
        );
    }
}
