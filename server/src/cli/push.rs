//! `baton push`: checks a model and publishes it as the next version.

use baton_rollout::{Failure, Reason, Runtime};
use serde_json::json;

use super::Error;
use super::output::Output;
use super::workbench::{Found, Workbench};
use crate::engine::ModelFile;
use crate::repository::{Destination, Inheritance, Parcel, StorageOptions};
use crate::tensor::class_count;

#[derive(Debug, clap::Args)]
pub struct PushOptions {
    /// An .onnx file, a folder that holds one, or a model's folder, whose newest version is taken
    path: String,
    /// The model's folder in the store, such as s3://models/resnet
    uri: String,
    /// Publish a model that has no labels as it is, without those of the version before
    #[arg(long)]
    no_labels: bool,
    #[command(flatten)]
    pub output: Output,
    #[command(flatten)]
    storage: StorageOptions,
}

/// What is uploaded is the private copy that was loaded, so it cannot have changed since the check.
pub fn run(PushOptions { path, uri, no_labels, output, storage }: PushOptions) -> Result<(), Error> {
    let workbench = Workbench::new(&storage, None)?;
    let found = workbench.find_only(&path)?;
    if let Some((version, awaited)) = &found.passed_over {
        let advice = "finish it, or name the folder of the version to publish";
        let message = format!("version {version}, the newest, is unfinished: {awaited}; {advice}");
        return Err(Failure::new(Reason::IncompleteUpload, message).into());
    }
    let mut parcel = pack(&workbench, &found)?;
    let destination = workbench.block_on(Destination::open(&uri, &storage))?;
    let inherited =
        destination.last_labels.as_ref().filter(|_| !no_labels && parcel.bundle.labels.is_empty());
    if let Some(labels) = inherited {
        parcel = with_labels(&workbench, &found, &parcel, labels)?;
    }
    let load_alone = || workbench.load(&found, parcel.bundle.clone(), &Runtime::default());
    let digest = if destination.adds_files() {
        digest_in_place(&workbench, &parcel, &destination).or_else(|failure| {
            // The destination is to blame only if the model loads without it.
            load_alone()?;
            Err(Failure::new(failure.reason, format!("with the files in {uri}: {failure}")))
        })?
    } else {
        load_alone()?;
        parcel.digest()
    };
    workbench.cache.undoably(|stop| {
        let version = workbench.block_on(parcel.publish(&destination, &storage, stop))?;
        let address = format!("{}/{version}", uri.trim_end_matches('/'));
        let (files, bytes) = (parcel.files(), parcel.bytes());
        let mut report =
            json!({"version": version, "uri": address, "digest": digest, "files": files, "bytes": bytes});
        let mut lines = vec![
            format!("Published version {version} at {address}"),
            format!("{}: {}", bytesize::ByteSize(bytes), files.join(", ")),
        ];
        if let Some(Inheritance { version, .. }) = inherited {
            report["labelsFrom"] = json!(version);
            lines.push(format!("It came with no labels, so it has those of version {version}"));
        }
        output.print(&report, &lines)
    })
}

fn pack(workbench: &Workbench, found: &Found) -> Result<Parcel, Failure> {
    let bundle = workbench.fetch(found)?;
    let data_files = ModelFile::read(&bundle.model_path)?.data_files;
    Ok(Parcel::new(bundle, &data_files))
}

/// Fails unless some output has a class for each label.
fn with_labels(
    workbench: &Workbench,
    found: &Found,
    parcel: &Parcel,
    labels: &Inheritance,
) -> Result<Parcel, Failure> {
    let folder = workbench.cache.path().join("labelled");
    parcel.lay_out(&folder.join("1"), &labels.files_for(&parcel.bundle)?)?;
    let labelled = pack(workbench, &workbench.find_only(&folder.to_string_lossy())?)?;
    let count = labelled.bundle.labels.default.as_ref().map_or(0, |names| names.len());
    let servable = workbench.load(found, parcel.bundle.clone(), &Runtime::default())?;
    let classes = |shape: &[i64]| class_count(shape.get(usize::from(servable.interface.batched)..)?);
    let mut outputs = servable.interface.outputs.iter();
    if count > 0 && !outputs.any(|it| it.shape.as_deref().and_then(classes).is_none_or(|it| it == count)) {
        return Err(labels.refusal(format_args!("no output has {count} classes")));
    }
    Ok(labelled)
}

/// Loads the version as a server will find it, beside the destination's labels and config.
fn digest_in_place(
    workbench: &Workbench,
    parcel: &Parcel,
    destination: &Destination,
) -> Result<String, Failure> {
    let folder = workbench.cache.path().join("destination");
    destination.imitate(&folder, parcel)?;
    let version = folder.join(destination.next_version.to_string());
    let found = workbench.find_only(&version.to_string_lossy())?;
    Ok(workbench.load(&found, workbench.fetch(&found)?, &Runtime::default())?.bundle.digest.clone())
}
