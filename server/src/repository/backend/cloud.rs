//! A bucket in S3, GCS or Azure.

use std::io::SeekFrom;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use baton_rollout::{Auth, Failure, Reason, Source};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use object_store::aws::AmazonS3Builder;
use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::path::Path as Key;
use object_store::{Certificate, ClientOptions, GetOptions, GetResult, ObjectMeta, ObjectStore, RetryConfig};
use parking_lot::Mutex;
use tokio::io::{AsyncSeekExt, AsyncWriteExt};

use super::credentials::Settings;
use super::variables::Variables;
use super::{Depth, MAX_OBJECTS, Object, changed, errors};
use crate::repository::location::Cloud;
use crate::repository::{blocking, disk_failure};

/// Everything about a client that does not rotate.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Address {
    pub cloud: Cloud,
    pub bucket: String,
    pub endpoint: Option<String>,
    pub region: Option<String>,
    pub insecure: bool,
    pub auth: Auth,
}

impl Address {
    pub fn new(cloud: Cloud, bucket: &str, source: &Source) -> Self {
        let Source { endpoint, region, insecure, auth, .. } = source.clone();
        Self { cloud, bucket: bucket.to_owned(), endpoint, region, insecure, auth }
    }
}

pub struct Bucket {
    address: Address,
    credentials_dir: Option<PathBuf>,
    timeout: Duration,
    client: Mutex<Option<(Variables, Arc<dyn ObjectStore>)>>,
}

impl Bucket {
    pub fn new(address: Address, credentials_dir: Option<PathBuf>, timeout: Duration) -> Self {
        Self { address, credentials_dir, timeout, client: Mutex::default() }
    }

    pub async fn list(
        self: &Arc<Self>,
        root: &Key,
        folder: &str,
        depth: Depth,
    ) -> Result<Vec<Object>, Failure> {
        let (client, prefix) = (self.client().await?, join(root, folder)?);
        let listed = match depth {
            Depth::Shallow => client.list_with_delimiter(Some(&prefix)).await.map(|listed| listed.objects),
            Depth::Recursive => client.list(Some(&prefix)).take(MAX_OBJECTS + 1).try_collect().await,
        };
        let objects = listed.map_err(|error| errors::explain(&error))?;
        Ok(objects.into_iter().filter_map(|meta| object(root, meta)).collect())
    }

    pub async fn read(self: &Arc<Self>, root: &Key, object: &Object) -> Result<Bytes, Failure> {
        self.get(root, object, 0..object.size).await?.bytes().await.map_err(read_failure)
    }

    pub async fn copy(
        self: &Arc<Self>,
        root: &Key,
        object: &Object,
        range: Range<u64>,
        target: &Path,
    ) -> Result<(), Failure> {
        let mut chunks = self.get(root, object, range.clone()).await?.into_stream();
        let mut file = tokio::fs::File::options().write(true).open(target).await.map_err(disk_failure)?;
        file.seek(SeekFrom::Start(range.start)).await.map_err(disk_failure)?;
        let mut position = range.start;
        while let Some(chunk) = chunks.try_next().await.map_err(read_failure)? {
            position += chunk.len() as u64;
            if position > range.end {
                break;
            }
            file.write_all(&chunk).await.map_err(disk_failure)?;
        }
        file.flush().await.map_err(disk_failure)?;
        if position == range.end { Ok(()) } else { Err(changed()) }
    }

    async fn get(
        self: &Arc<Self>,
        root: &Key,
        object: &Object,
        range: Range<u64>,
    ) -> Result<GetResult, Failure> {
        let if_match = Some(object.tag.clone()).filter(|tag| !tag.is_empty());
        let options = GetOptions { if_match, range: Some(range.into()), ..GetOptions::default() };
        self.client().await?.get_opts(&join(root, &object.key)?, options).await.map_err(read_failure)
    }

    /// The endpoint and the account, wherever they are set.
    pub fn host(&self) -> Option<String> {
        let variables = Variables::read(self.address.cloud, self.credentials_dir.as_deref()).ok()?;
        Some(Settings::choose(&self.address, &variables).ok()?.host())
    }

    /// A client with the credentials of this moment. It is rebuilt only when they have changed.
    pub async fn client(self: &Arc<Self>) -> Result<Arc<dyn ObjectStore>, Failure> {
        let this = self.clone();
        blocking(move || {
            let variables = Variables::read(this.address.cloud, this.credentials_dir.as_deref())?;
            let mut current = this.client.lock();
            if let Some((_, client)) = current.as_ref().filter(|(known, _)| *known == variables) {
                return Ok(client.clone());
            }
            let settings = Settings::choose(&this.address, &variables)?;
            let client = this.connect(settings, variables.ca()).map_err(|error| {
                Failure::new(Reason::InvalidSource, format!("the storage settings cannot be used: {error}"))
            })?;
            if current.replace((variables, client.clone())).is_some() {
                tracing::info!(bucket = this.address.bucket, "storage credentials changed");
            }
            Ok(client)
        })
        .await
    }

    fn connect(&self, settings: Settings, ca: Option<&str>) -> object_store::Result<Arc<dyn ObjectStore>> {
        // The overall timeout would cover a whole body, however large. Silence is what counts.
        let mut options = ClientOptions::new()
            .with_allow_http(settings.allow_http)
            .with_timeout_disabled()
            .with_read_timeout(self.timeout);
        for certificate in Certificate::from_pem_bundle(ca.unwrap_or_default().as_bytes())? {
            options = options.with_root_certificate(certificate);
        }
        // Few retries: the caller comes back at its next poll, and meanwhile reports the cause.
        let retry = RetryConfig { max_retries: 2, retry_timeout: self.timeout / 2, ..RetryConfig::default() };
        let bucket = &self.address.bucket;

        macro_rules! build {
            ($builder:expr) => {{
                let mut builder = $builder.with_client_options(options).with_retry(retry);
                for (key, value) in settings.values {
                    builder = builder.with_config(key.parse()?, value);
                }
                Arc::new(builder.build()?)
            }};
        }
        Ok(match self.address.cloud {
            Cloud::S3 => build!(AmazonS3Builder::new().with_bucket_name(bucket)),
            Cloud::Gcs => build!(GoogleCloudStorageBuilder::new().with_bucket_name(bucket)),
            Cloud::Azure => build!(MicrosoftAzureBuilder::new().with_container_name(bucket)),
        })
    }
}

fn read_failure(error: object_store::Error) -> Failure {
    match error {
        object_store::Error::Precondition { .. } | object_store::Error::NotFound { .. } => changed(),
        error => errors::explain(&error),
    }
}

pub fn join(root: &Key, key: &str) -> Result<Key, Failure> {
    Key::parse(format!("{root}/{key}")).map_err(|error| errors::explain(&error.into()))
}

fn object(root: &Key, meta: ObjectMeta) -> Option<Object> {
    let key = String::from(meta.location.prefix_match(root)?.collect::<Key>());
    let (size, tag, modified) = (meta.size, meta.e_tag.unwrap_or_default(), meta.last_modified.into());
    (!key.is_empty()).then_some(Object { key, size, tag, modified, unreadable: false })
}
