//! Writing to a source, which only `baton push` does.

use std::io::ErrorKind;
use std::path::Path;
use std::sync::Arc;

use baton_rollout::Failure;
use indicatif::ProgressBar;
use object_store::buffered::BufWriter;
use object_store::local::LocalFileSystem;
use object_store::path::Path as Key;
use object_store::{ObjectStore, ObjectStoreExt, PutMode};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_util::sync::CancellationToken;

use super::{Backend, Place, cloud, errors, local};

const PART_BYTES: usize = 16 << 20;
const PARTS_AT_ONCE: usize = 4;

/// Each file appears whole or not at all.
pub struct Writer<'a> {
    backend: &'a Backend,
    client: Arc<dyn ObjectStore>,
    root: Key,
}

impl<'a> Writer<'a> {
    /// Makes the root if it is a folder that does not exist.
    pub async fn new(backend: &'a Backend) -> Result<Self, Failure> {
        let open = async {
            Ok(match &backend.place {
                Place::Bucket(bucket, prefix) => (bucket.client().await?, prefix.clone()),
                Place::Disk(folder) => {
                    tokio::fs::create_dir_all(folder).await.map_err(local::failure)?;
                    let disk =
                        LocalFileSystem::new_with_prefix(folder).map_err(|error| errors::explain(&error))?;
                    (Arc::new(disk.with_automatic_cleanup(true)) as Arc<dyn ObjectStore>, Key::default())
                }
            })
        };
        let (client, root) = open.await.map_err(|failure| backend.explain("write", "", failure))?;
        Ok(Self { backend, client, root })
    }

    /// False if `key` exists. Of several callers at once, exactly one gets true.
    pub async fn create(&self, key: &str, text: String) -> Result<bool, Failure> {
        match self.client.put_opts(&cloud::join(&self.root, key)?, text.into(), PutMode::Create.into()).await
        {
            Ok(_) => Ok(true),
            Err(object_store::Error::AlreadyExists { .. }) => Ok(false),
            Err(error) => Err(self.backend.explain("write", key, errors::explain(&error))),
        }
    }

    pub async fn upload(
        &self,
        key: &str,
        file: &Path,
        bar: &ProgressBar,
        stop: &CancellationToken,
    ) -> Result<(), Failure> {
        let mut writer =
            BufWriter::with_capacity(self.client.clone(), cloud::join(&self.root, key)?, PART_BYTES)
                .with_max_concurrency(PARTS_AT_ONCE);
        let copy = async {
            let mut file = tokio::fs::File::open(file).await?;
            let mut buffer = vec![0; 1 << 20];
            while let length @ 1.. = file.read(&mut buffer).await? {
                writer.write_all(&buffer[..length]).await?;
                bar.inc(length as u64);
            }
            Ok(())
        };
        let written = match stop.run_until_cancelled(copy).await.unwrap_or(Err(ErrorKind::Interrupted.into()))
        {
            Ok(()) => writer.shutdown().await,
            Err(error) => {
                // A store keeps the parts of an unfinished upload, out of sight.
                writer.abort().await.ok();
                Err(error)
            }
        };
        written.map_err(|error: std::io::Error| {
            let failure = error.downcast().map_or_else(local::failure, |error| errors::explain(&error));
            self.backend.explain("write", key, failure)
        })
    }

    /// True once `key` does not exist.
    pub async fn delete(&self, key: &str) -> bool {
        let Ok(key) = cloud::join(&self.root, key) else { return false };
        matches!(self.client.delete(&key).await, Ok(()) | Err(object_store::Error::NotFound { .. }))
    }
}
