//! Protobuf messages in gRPC's framing: a compression flag and a big-endian length before each.

use bytes::{Buf, Bytes};
use prost::Message;
use prost::encoding::{DecodeContext, WireType, decode_key, encode_key, encode_varint, skip_field};

use crate::api::Call;
use crate::api::reply::{ChunkWriter, Chunks};
use crate::inference::{Error, MAX_TENSORS};

pub const PREFIX: usize = 5;
/// One byte decodes to at most 16, in a vector that is copied as it grows. Part of that is in the request's charge.
pub const MESSAGE_GROWTH: usize = 20;

pub fn prefix(compressed: bool, length: usize) -> Result<[u8; PREFIX], Error> {
    let length = u32::try_from(length)
        .map_err(|_| Error::invalid("the response is larger than a gRPC message can be"))?;
    let [a, b, c, d] = length.to_be_bytes();
    Ok([compressed.into(), a, b, c, d])
}

/// Writes one framed message whose tensors are sent from where they lie.
pub struct MessageWriter(ChunkWriter);

impl MessageWriter {
    /// `length` is that of the whole message.
    pub fn new(length: usize) -> Result<Self, Error> {
        let mut writer = ChunkWriter::with_capacity(PREFIX + length.min(1024));
        writer.buffer.extend_from_slice(&prefix(false, length)?);
        Ok(Self(writer))
    }

    /// Writes a message's fields.
    pub fn fields(&mut self, message: &impl Message) {
        message.encode_raw(&mut self.0.buffer);
    }

    /// Starts a field of `length` bytes, which the next writes fill.
    pub fn open_field(&mut self, number: u32, length: usize) {
        encode_key(number, WireType::LengthDelimited, &mut self.0.buffer);
        encode_varint(length as u64, &mut self.0.buffer);
    }

    pub fn bytes_field(&mut self, number: u32, data: &Bytes) {
        self.open_field(number, data.len());
        self.0.append(data);
    }

    pub fn text_field(&mut self, number: u32, text: &str) {
        self.open_field(number, text.len());
        self.0.buffer.extend_from_slice(text.as_bytes());
    }

    /// The size of a field that holds `length` bytes.
    pub fn field_length(number: u32, length: usize) -> usize {
        prost::encoding::key_len(number) + prost::length_delimiter_len(length) + length
    }

    pub fn finish(self) -> Chunks {
        self.0.finish()
    }
}

/// Decodes a request and passes it to `convert`, on a worker if that is long work.
///
/// The field numbers in `raw_field` lead to bytes, which are not copied. Other fields grow when decoded, and are
/// limited first.
pub async fn decode<M: Message + Default, T: Send + 'static>(
    call: &mut Call,
    message: Bytes,
    raw_field: &[u32],
    convert: impl FnOnce(M) -> T + Send + 'static,
) -> Result<T, Error> {
    /// What it keeps: one byte of a packed list may be eight of a tensor, but most are fewer.
    const KEPT: usize = 6;
    let mut structured = 0;
    if message.len() > 2 * MAX_TENSORS {
        structured = structured_bytes(&message, raw_field)?;
        call.charge.grow_to(structured * KEPT)?;
    }
    let step = move || M::decode(message).map(convert);
    call.read(structured, MESSAGE_GROWTH, step).await?.map_err(malformed)
}

fn structured_bytes(mut message: &[u8], raw_field: &[u32]) -> Result<usize, Error> {
    let (mut fields, mut structured) = (0, 0);
    while message.has_remaining() {
        let before = message;
        let (number, kind) = decode_key(&mut message).map_err(malformed)?;
        let mut value = message;
        skip_field(kind, number, &mut message, DecodeContext::default()).map_err(malformed)?;
        structured += match raw_field {
            [raw] if *raw == number => 0,
            [outer, inner @ ..] if *outer == number && kind == WireType::LengthDelimited => {
                let length = prost::decode_length_delimiter(&mut value).map_err(malformed)?;
                structured_bytes(&value[..length], inner)?
            }
            _ => before.len() - message.len(),
        };
        fields += 1;
        if fields > 4 * MAX_TENSORS {
            return Err(Error::invalid(format!(
                "too many inputs, outputs or parameters; the limit is {MAX_TENSORS} of each"
            )));
        }
    }
    Ok(structured)
}

fn malformed(error: prost::DecodeError) -> Error {
    Error::invalid(format!("the request is not a valid message: {error}"))
}
