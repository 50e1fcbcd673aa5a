//! Wire types, generated from `protos/`. Every `bytes` field is a [`prost::bytes::Bytes`], so
//! decoding from one copies no tensor data; the slices may be unaligned.

// Generated enums and names follow the schemas.
#![allow(clippy::large_enum_variant, clippy::enum_variant_names)]

use std::sync::LazyLock;

use prost_reflect::{DescriptorPool, DynamicMessage, MessageDescriptor};
pub use prost_types::Any;

/// The Open Inference Protocol, and the schema of `config.pbtxt`.
pub mod inference {
    include!(concat!(env!("OUT_DIR"), "/inference.rs"));
}

/// Enough of the ONNX file format to read a graph. Not for writing one back.
pub mod onnx {
    include!(concat!(env!("OUT_DIR"), "/onnx.rs"));
}

/// TensorFlow's tensors and examples.
pub mod tensorflow {
    include!(concat!(env!("OUT_DIR"), "/tensorflow.rs"));

    /// TensorFlow Serving's API, and the schema of `models.config`.
    pub mod serving {
        include!(concat!(env!("OUT_DIR"), "/tensorflow.serving.rs"));
    }
}

/// An encoded `FileDescriptorSet` of every served protocol, for gRPC reflection and text format.
pub const FILE_DESCRIPTOR_SET: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// The schema of a served message, such as `inference.ModelConfig`. Panics if there is none.
pub fn schema(full_name: &str) -> MessageDescriptor {
    static POOL: LazyLock<DescriptorPool> = LazyLock::new(|| {
        DescriptorPool::decode(FILE_DESCRIPTOR_SET).expect("the build made these descriptors")
    });
    POOL.get_message_by_name(full_name).expect("callers name a message of this crate")
}

/// `message`, whose type is `full_name`, in the form that can be written as JSON.
pub fn reflect(full_name: &str, message: &impl prost::Message) -> DynamicMessage {
    DynamicMessage::decode(schema(full_name), &message.encode_to_vec()[..])
        .expect("the message is of that type")
}
