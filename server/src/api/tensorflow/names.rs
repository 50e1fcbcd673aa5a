//! The names that TensorFlow's clients use for signatures and tensors.

use crate::inference::Error;
use crate::lifecycle::Servable;
use crate::lifecycle::interface::Fields;
use crate::repository::SIGNATURE_PARAMETER;

pub const DEFAULT_SIGNATURE: &str = "serving_default";

/// What TensorFlow's own exporters call a model's signatures.
const USUAL_SIGNATURES: [&str; 4] = [DEFAULT_SIGNATURE, "predict", "classification", "regression"];

/// The signature that was converted, if the version's config names it.
pub fn configured_signature(servable: &Servable) -> Option<&str> {
    Some(&servable.bundle.config.as_ref()?.parameters.get(SIGNATURE_PARAMETER)?.string_value)
}

/// An ONNX model has one signature, which gives `None`. An output's name also works as a signature of
/// that output alone, and gives its index. Any other is refused, since it would have meant another function.
pub fn signature(servable: &Servable, name: &str) -> Result<Option<usize>, Error> {
    if name.is_empty() || USUAL_SIGNATURES.contains(&name) || configured_signature(servable) == Some(name) {
        return Ok(None);
    }
    find(&servable.interface.outputs, name).map(Some).ok_or_else(|| {
        Error::invalid(format!(
            "unknown signature_name '{name}'; use '{DEFAULT_SIGNATURE}' or an output's name, or declare \
             it as the parameter {SIGNATURE_PARAMETER} in config.pbtxt"
        ))
    })
}

/// tf2onnx leaves some tensors under their graph names: `x` becomes `x:0` or `serving_default_x:0`.
/// Every spelling finds the field.
pub fn find(fields: &Fields, name: &str) -> Option<usize> {
    fields.position(name).or_else(|| fields.iter().position(|field| bare(&field.name) == bare(name)))
}

/// Like [`find`]. `list` is the part of the request that holds the name.
pub fn require(fields: &Fields, name: &str, list: &str) -> Result<usize, Error> {
    find(fields, name).ok_or_else(|| {
        let known: Vec<_> = (0..fields.len()).map(|index| alias(fields, index)).collect();
        Error::invalid(format!("unknown name '{name}' in '{list}'; the model has {known:?}"))
    })
}

/// The name that clients know a field by.
pub fn alias(fields: &Fields, index: usize) -> &str {
    let name = &fields[index].name;
    let short = bare(name);
    if short == name || find(fields, short) == Some(index) { short } else { name }
}

fn bare(name: &str) -> &str {
    name.strip_suffix(":0").map_or(name, |name| name.strip_prefix("serving_default_").unwrap_or(name))
}
