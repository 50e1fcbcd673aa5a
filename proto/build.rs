//! Compiles `protos/` with protox, so that building needs no `protoc`.

use std::error::Error;
use std::path::PathBuf;
use std::{env, fs};

use prost::Message;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=protos");

    let mut descriptors = protox::compile(["inference.proto", "tensorflow_serving.proto"], ["protos"])?;
    let out = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(out.join("descriptors.bin"), descriptors.encode_to_vec())?;

    descriptors.file.extend(protox::compile(["onnx.proto"], ["protos"])?.file);
    tonic_prost_build::configure()
        .build_client(false)
        .build_transport(false)
        // The server frames inference calls itself, so it implements only the other methods.
        .generate_default_stubs(true)
        .bytes(".")
        .btree_map(".tensorflow")
        .compile_fds(descriptors)?;
    Ok(())
}
