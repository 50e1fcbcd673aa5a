//! Protobuf's text format, for `config.pbtxt` and `models.config`.

use std::sync::LazyLock;

use miette::Diagnostic;
use prost_reflect::{DescriptorPool, DynamicMessage};

use super::text;

static SCHEMAS: LazyLock<DescriptorPool> = LazyLock::new(|| {
    DescriptorPool::decode(baton_proto::FILE_DESCRIPTOR_SET).expect("the build made these descriptors")
});

#[derive(Debug, thiserror::Error)]
#[error("line {line}: {problem}")]
pub struct SyntaxError {
    line: usize,
    problem: String,
}

/// Parses `text` as `T`, whose protobuf name is `full_name`.
pub fn parse<T: prost::Message + Default>(full_name: &str, text: &str) -> Result<T, SyntaxError> {
    let schema = SCHEMAS.get_message_by_name(full_name).expect("callers name a message of baton-proto");
    let message = DynamicMessage::parse_text_format(schema, text).map_err(|error| {
        let place = error.labels().and_then(|mut labels| labels.next());
        let offset = place.map_or(text.trim_end().len(), |label| label.offset());
        SyntaxError { line: text::line_at(text, offset), problem: error.to_string() }
    })?;
    Ok(message.transcode_to().expect("a message decodes as its own type"))
}
