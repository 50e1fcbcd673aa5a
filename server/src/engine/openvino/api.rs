//! Ownership and errors for OpenVINO's C API.
//!
//! The `openvino` crate's own wrappers copy every input, and cannot give two models different precisions
//! at once, so this engine uses the bindings beneath them.

use std::ffi::{CStr, c_char};
use std::ptr::{self, NonNull};

use openvino_sys as sys;

/// What OpenVINO said, without the places in its source that it passed through.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(pub String);

pub fn check(status: sys::ov_status_e) -> Result<(), Error> {
    match status {
        sys::ov_status_e::OK => return Ok(()),
        // This one leaves an earlier failure's message in place.
        sys::ov_status_e::INVALID_C_PARAM => return Err(Error("OpenVINO refused an argument".into())),
        _ => {}
    }
    // The process has one last message, so two calls that fail together may both give the later one's.
    // SAFETY: the call gives null or a new string.
    let message = tidy(&unsafe { take_string(sys::ov_get_last_err_msg()) });
    Err(Error(if message.is_empty() { format!("{status:?}") } else { message }))
}

/// # Safety
/// `text` must be null, or a string from OpenVINO that nothing uses afterwards.
pub unsafe fn take_string(text: *const c_char) -> String {
    if text.is_null() {
        return String::new();
    }
    // SAFETY: the caller's promise.
    unsafe {
        let copy = CStr::from_ptr(text).to_string_lossy().into_owned();
        sys::ov_free(text);
        copy
    }
}

fn tidy(message: &str) -> String {
    let lines = message.lines().filter(|line| !line.starts_with("Exception from "));
    let causes = lines.map(|line| line.split_once("Check '").map_or(line, |(before, _)| before));
    causes.flat_map(str::split_whitespace).collect::<Vec<_>>().join(" ")
}

/// An object of OpenVINO's, freed on drop.
pub struct Owned<T> {
    object: NonNull<T>,
    free: unsafe fn(*mut T),
}

// SAFETY: no OpenVINO object is tied to a thread.
unsafe impl<T> Send for Owned<T> {}
// SAFETY: a core may be used by many threads at once.
unsafe impl Sync for Owned<sys::ov_core_t> {}
// SAFETY: so may a compiled model. Its requests may not.
unsafe impl Sync for Owned<sys::ov_compiled_model_t> {}

impl<T> Owned<T> {
    /// # Safety
    /// If `call` succeeds, it must have written a new object that `free` releases.
    pub unsafe fn create(
        free: unsafe fn(*mut T),
        call: impl FnOnce(*mut *mut T) -> sys::ov_status_e,
    ) -> Result<Self, Error> {
        let mut object = ptr::null_mut();
        check(call(&mut object))?;
        Ok(Self { object: NonNull::new(object).expect("a successful call gives an object"), free })
    }

    pub fn ptr(&self) -> *mut T {
        self.object.as_ptr()
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: the object is owned, and released once.
        unsafe { (self.free)(self.ptr()) }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_message_keeps_the_cause_and_loses_the_source_lines() {
        let message = "Exception from src/a.cpp:224:\n[CPU] Add node 'y' Check 'a == 1' failed at src/b.cpp:52:\n\
                       dim 0 mismatch\n\n";
        assert_eq!(super::tidy(message), "[CPU] Add node 'y' dim 0 mismatch");
    }
}
