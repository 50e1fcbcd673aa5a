//! Writing to a source, which only `baton push` and `source.writeHistory` do.

use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::Arc;

use baton_rollout::Failure;
use futures::{TryFutureExt, TryStreamExt, stream};
use indicatif::ProgressBar;
use object_store::local::LocalFileSystem;
use object_store::path::Path as Key;
use object_store::{MultipartUpload, ObjectStore, ObjectStoreExt, PutMode};
use tokio::fs::File;
use tokio::io::AsyncReadExt;
use tokio_util::sync::CancellationToken;

use super::{Backend, Place, cloud, errors, local};

/// Up to this size a file goes in one request, which is short enough for an interruption to wait for.
const SMALL_BYTES: u64 = 1 << 20;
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

    pub async fn replace(&self, key: &str, text: String) -> Result<(), Failure> {
        let written = self.client.put(&cloud::join(&self.root, key)?, text.into()).await;
        written.map(drop).map_err(|error| self.backend.explain("write", key, errors::explain(&error)))
    }

    /// `stop` never abandons the request that makes the file appear, which could land after a deletion.
    pub async fn upload(
        &self,
        key: &str,
        file: &Path,
        bar: &ProgressBar,
        stop: &CancellationToken,
    ) -> Result<(), Failure> {
        let target = cloud::join(&self.root, key)?;
        let write = async {
            let mut file = File::open(file).await?;
            if file.metadata().await?.len() <= SMALL_BYTES {
                let whole = read_part(&mut file).await?;
                let length = whole.len() as u64;
                self.client.put(&target, whole.into()).await?;
                bar.inc(length);
                return Ok(());
            }
            let mut upload = self.client.put_multipart(&target).await?;
            let outcome = upload_in_parts(file, &mut *upload, bar, stop).await;
            if outcome.is_err() {
                // A store keeps the parts of an unfinished upload, out of sight.
                upload.abort().await.ok();
            }
            outcome
        };
        let written = if stop.is_cancelled() { Err(ErrorKind::Interrupted.into()) } else { write.await };
        written.map_err(|error: io::Error| {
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

async fn upload_in_parts(
    file: File,
    upload: &mut dyn MultipartUpload,
    bar: &ProgressBar,
    stop: &CancellationToken,
) -> io::Result<()> {
    let parts = stream::try_unfold(file, async |mut file| {
        let part = read_part(&mut file).await?;
        io::Result::Ok((!part.is_empty()).then_some((part, file)))
    });
    let send = |part: Vec<u8>| {
        let length = part.len() as u64;
        upload.put_part(part.into()).map_ok(move |()| bar.inc(length)).err_into()
    };
    let sending = parts.map_ok(send).try_buffer_unordered(PARTS_AT_ONCE).try_collect::<()>();
    stop.run_until_cancelled(sending).await.ok_or(ErrorKind::Interrupted)??;
    upload.complete().await?;
    Ok(())
}

async fn read_part(file: &mut File) -> io::Result<Vec<u8>> {
    let mut part = Vec::with_capacity(PART_BYTES);
    file.take(PART_BYTES as u64).read_to_end(&mut part).await?;
    Ok(part)
}
