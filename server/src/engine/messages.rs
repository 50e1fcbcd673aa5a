//! Reading what an engine says when a load fails.

use std::path::Path;

/// The model's folder is a private copy, whose name means nothing to the user.
pub fn without_folder(message: &str, model: &Path) -> String {
    message.replace(&format!("{}/", model.parent().unwrap_or(model).display()), "")
}

pub fn is_out_of_memory(message: &str) -> bool {
    ["bad_alloc", "Failed to allocate"].iter().any(|phrase| message.contains(phrase))
}
