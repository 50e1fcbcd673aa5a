//! `baton push`: checks a model and publishes it as the next version.

use baton_rollout::Failure;
use serde_json::json;

use super::Error;
use super::output::Output;
use super::workbench::Workbench;
use crate::engine::data_files;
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
    let bundle = workbench.load_only(&path)?.bundle.clone();
    let data_files = data_files(&bundle.model_path)?;
    let parcel = Parcel::new(bundle, &data_files);
    let destination = workbench.block_on(Destination::open(&uri, &storage))?;
    let digest = if destination.adds_files() {
        let explain = |it: Failure| Failure::new(it.reason, format!("with the files in {uri}: {it}"));
        digest_in_place(&workbench, &parcel, &destination).map_err(explain)?
    } else {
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
    Ok(workbench.load_only(&version.to_string_lossy())?.bundle.digest.clone())
}
