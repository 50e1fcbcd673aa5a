//! Tensors in JSON. General parsers build a tree or refuse `NaN`; this one reads numbers straight into the
//! buffer that the engine uses.

mod decimal;
mod elements;
mod reader;
mod writer;

pub use elements::{read_tensor, read_tensor_with};
pub use reader::{JsonError, Reader};
pub use writer::{element_text_size, text_size, write_array, write_elements, write_shape, write_string};

#[cfg(test)]
mod tests;
