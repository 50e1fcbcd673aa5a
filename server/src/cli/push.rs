//! `baton push`: checks a model and publishes it as the next version.

use serde_json::json;

use super::Error;
use super::output::Output;
use super::workbench::Workbench;
use crate::engine::data_files;
use crate::repository::{Published, StorageOptions, publish};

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
    let Published { version, digest, files, bytes } =
        workbench.block_on(publish(&bundle, &data_files, &uri, &storage))?;
    let address = format!("{}/{version}", uri.trim_end_matches('/'));
    output.print(
        &json!({"version": version, "uri": address, "digest": digest, "files": files, "bytes": bytes}),
        &[
            format!("Published version {version} at {address}"),
            format!("{}: {}", bytesize::ByteSize(bytes), files.join(", ")),
        ],
    )
}
