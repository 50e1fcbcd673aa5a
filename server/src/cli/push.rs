//! `baton push`: checks a model and publishes it as the next version.

use baton_rollout::{Failure, Reason, Runtime};
use serde_json::json;

use super::Error;
use super::output::Output;
use super::workbench::Workbench;
use crate::engine::ModelFile;
use crate::repository::{Destination, Parcel, StorageOptions};

#[derive(Debug, clap::Args)]
pub struct PushOptions {
    /// An .onnx file, a folder that holds one, or a model's folder, whose newest version is taken
    path: String,
    /// The model's folder in the store, such as s3://models/resnet
    uri: String,
    #[command(flatten)]
    pub output: Output,
    #[command(flatten)]
    storage: StorageOptions,
}

/// What is uploaded is the private copy that was loaded, so it cannot have changed since the check.
pub fn run(PushOptions { path, uri, output, storage }: PushOptions) -> Result<(), Error> {
    let workbench = Workbench::new(&storage, None)?;
    let found = workbench.find_only(&path)?;
    if let Some((version, awaited)) = &found.passed_over {
        let advice = "finish it, or name the folder of the version to publish";
        let message = format!("version {version}, the newest, is unfinished: {awaited}; {advice}");
        return Err(Failure::new(Reason::IncompleteUpload, message).into());
    }
    let bundle = workbench.fetch(&found)?;
    let data_files = ModelFile::read(&bundle.model_path)?.data_files;
    let parcel = Parcel::new(bundle, &data_files);
    let destination = workbench.block_on(Destination::open(&uri, &storage))?;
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
        output.print(
            &json!({"version": version, "uri": address, "digest": digest, "files": files, "bytes": bytes}),
            &[
                format!("Published version {version} at {address}"),
                format!("{}: {}", bytesize::ByteSize(bytes), files.join(", ")),
            ],
        )
    })
}

/// Loads the version as a server will find it, beside the destination's labels and config.
fn digest_in_place(
    workbench: &Workbench,
    parcel: &Parcel,
    destination: &Destination,
) -> Result<String, Failure> {
    let folder = workbench.cache.path().join("destination");
    destination.imitate(&folder, &parcel.bundle.dir, &parcel.files())?;
    let version = folder.join(destination.next_version.to_string());
    let found = workbench.find_only(&version.to_string_lossy())?;
    Ok(workbench.load(&found, workbench.fetch(&found)?, &Runtime::default())?.bundle.digest.clone())
}
