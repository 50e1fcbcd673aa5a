//! Wire types, generated from `protos/`. Every `bytes` field is a [`prost::bytes::Bytes`], so
//! decoding from one copies no tensor data; the slices may be unaligned.

// Generated enums and names follow the schemas.
#![allow(clippy::large_enum_variant, clippy::enum_variant_names)]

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
