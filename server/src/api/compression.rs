//! gzip and deflate, for both protocols.

use std::io::{Read, Write};

use bytes::Bytes;
use flate2::Compression;
use flate2::bufread::{MultiGzDecoder, ZlibDecoder};
use flate2::write::{GzEncoder, ZlibEncoder};
use http::HeaderValue;

use super::body::check_size;
use super::reply::Chunks;
use super::{Api, Call};
use crate::inference::{Error, ErrorKind};
use crate::scheduler::Charge;

/// How many bytes of JSON could be parsed in the time that one takes to compress.
const COMPRESSION_WEIGHT: usize = 8;
/// A smaller answer fits one packet as it is.
const LEAST_COMPRESSED: usize = 1400;
/// A large answer is compressed if this many pieces of it shrink by half.
const SAMPLES: usize = 4;
const SAMPLE_BYTES: usize = 1 << 10;
const INFLATION_STEP: u64 = 256 << 10;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Encoding {
    Gzip,
    /// The zlib format, which is what both HTTP and gRPC mean by the name.
    Deflate,
}

impl Encoding {
    pub fn name(self) -> &'static str {
        match self {
            Self::Gzip => "gzip",
            Self::Deflate => "deflate",
        }
    }

    fn from_name(name: &str) -> Option<Self> {
        [Self::Gzip, Self::Deflate]
            .into_iter()
            .find(|encoding| name.trim().eq_ignore_ascii_case(encoding.name()))
    }

    /// The encoding that a request says it has.
    pub fn declared(header: Option<&HeaderValue>) -> Result<Option<Self>, Error> {
        let Some(name) = header.map(|value| String::from_utf8_lossy(value.as_bytes())) else {
            return Ok(None);
        };
        let unknown = || {
            Error::new(ErrorKind::UnknownEncoding, format!("unknown encoding '{name}'; use gzip or deflate"))
        };
        if name.eq_ignore_ascii_case("identity") {
            Ok(None)
        } else {
            Self::from_name(&name).map(Some).ok_or_else(unknown)
        }
    }

    /// The encodings in an `Accept-Encoding` list, with their weights.
    pub fn accepted(header: Option<&HeaderValue>) -> impl DoubleEndedIterator<Item = (Self, f32)> {
        header.and_then(|value| value.to_str().ok()).into_iter().flat_map(|list| list.split(',')).filter_map(
            |item| {
                let (name, parameter) = item.split_once(';').unwrap_or((item, "q=1"));
                let weight =
                    parameter.trim().strip_prefix("q=")?.parse().ok().filter(|&weight| weight > 0.0)?;
                Some((Self::from_name(name)?, weight))
            },
        )
    }

    /// Inflates within the limits that a plain body has.
    pub async fn inflate(self, call: &mut Call, packed: Bytes) -> Result<Bytes, Error> {
        const GREATEST_RATIO: usize = 1032;
        let (api, mut charge) = (call.api, call.api.scheduler().budget().request_charge());
        let weight = packed.len().saturating_mul(GREATEST_RATIO / 8);
        let step = move || self.inflate_blocking(api, &packed, &mut charge).map(|plain| (plain, charge));
        let (plain, charge) = api.scheduler().compute(weight, step).await??;
        call.charge = charge;
        Ok(plain)
    }

    fn inflate_blocking(self, api: &Api, packed: &[u8], charge: &mut Charge) -> Result<Bytes, Error> {
        let mut decoder: Box<dyn Read> = match self {
            Self::Gzip => Box::new(MultiGzDecoder::new(packed)),
            Self::Deflate => Box::new(ZlibDecoder::new(packed)),
        };
        let broken = |error| Error::invalid(format!("the request is not valid {}: {error}", self.name()));
        let mut plain = Vec::with_capacity(packed.len() * 2);
        while decoder.by_ref().take(INFLATION_STEP).read_to_end(&mut plain).map_err(broken)? > 0 {
            check_size(api, plain.len()).map_err(|error| error.within("after decompression"))?;
            charge.grow_to(plain.len())?;
        }
        Ok(plain.into())
    }

    /// The answer compressed, or `None` if that would not pay. Clients ask for it by default, and floats barely
    /// shrink for many times the cost of sending them.
    pub async fn deflate(self, call: &mut Call, plain: &Chunks) -> Result<Option<Bytes>, Error> {
        let size: usize = plain.iter().map(Bytes::len).sum();
        let halves = |plain: usize, packed: &Bytes| packed.len() <= plain / 2;
        if size < LEAST_COMPRESSED {
            return Ok(None);
        }
        if size <= SAMPLES * SAMPLE_BYTES {
            return Ok(Some(self.pack(plain)).filter(|packed| halves(size, packed)));
        }
        let sample: Chunks =
            (0..SAMPLES).map(|index| sample_at(plain, size / SAMPLES * index + size / SAMPLES / 2)).collect();
        if !halves(sample.iter().map(Bytes::len).sum(), &self.pack(&sample)) {
            return Ok(None);
        }
        let plain = plain.clone();
        match call.write_slowly(size, size * COMPRESSION_WEIGHT, move || self.pack(&plain)).await {
            // The answer exists already, and is better sent as it is than refused.
            Err(error) if matches!(error.kind, ErrorKind::Overloaded | ErrorKind::TooLarge) => Ok(None),
            packed => Ok(Some(packed?).filter(|packed| packed.len() < size)),
        }
    }

    fn pack(self, plain: &Chunks) -> Bytes {
        // Its pages are touched only as they fill.
        let mut packed = Vec::with_capacity(plain.iter().map(Bytes::len).sum::<usize>() + 64);
        let mut encoder: Box<dyn Write> = match self {
            Self::Gzip => Box::new(GzEncoder::new(&mut packed, Compression::fast())),
            Self::Deflate => Box::new(ZlibEncoder::new(&mut packed, Compression::fast())),
        };
        plain.iter().try_for_each(|chunk| encoder.write_all(chunk)).expect("writing to memory cannot fail");
        drop(encoder);
        packed.into()
    }
}

/// The bytes from `offset` in the whole answer, as far as their chunk goes.
fn sample_at(chunks: &Chunks, mut offset: usize) -> Bytes {
    for chunk in chunks {
        match offset.checked_sub(chunk.len()) {
            Some(beyond) => offset = beyond,
            None => return chunk.slice(offset..chunk.len().min(offset + SAMPLE_BYTES)),
        }
    }
    Bytes::new()
}
