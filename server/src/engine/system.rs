//! Calls to the C library that no safe crate offers. They are here so that all unsafe code is in one folder.

use std::os::fd::{AsRawFd, BorrowedFd};

/// Call first in `main`, before any thread starts.
pub fn prepare_process() {
    // Microsoft's builds report usage otherwise, and read this before any call could tell them not to.
    // SAFETY: the process has one thread, so nothing reads the environment meanwhile.
    unsafe { std::env::set_var("ORT_DISABLE_TELEMETRY", "1") };

    #[cfg(all(target_os = "linux", target_arch = "x86_64"))]
    super::division::wrap_on_overflow();

    // Sessions run without an arena, which would keep its peak for ever. These settings let glibc reuse a
    // run's scratch memory in its place, rather than map it and fault it in again each time. All threads share
    // one heap, because `malloc_trim` cannot shrink the others, and each load may land in another.
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    for (setting, value) in
        [(libc::M_MMAP_THRESHOLD, 32 << 20), (libc::M_TRIM_THRESHOLD, 64 << 20), (libc::M_ARENA_MAX, 1)]
    {
        // SAFETY: `mallopt` takes plain integers and ignores values that it does not support.
        unsafe { libc::mallopt(setting, value) };
    }
}

/// Returns freed memory to the system: the engine's, and what Rust's allocator holds for this thread or for none.
/// Blocks.
pub fn release_memory() {
    mimalloc::collect(true);
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: `malloc_trim` is thread-safe and touches only free memory.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// Has the kernel report `socket` as readable only once `bytes` are waiting, or at its end. Reads are unaffected.
pub fn set_receive_low_water(socket: BorrowedFd<'_>, bytes: usize) {
    let value = libc::c_int::try_from(bytes).unwrap_or(1);
    let (pointer, size) = ((&raw const value).cast(), size_of_val(&value) as libc::socklen_t);
    // SAFETY: the descriptor is open, and the pointer is to a value of the size given.
    unsafe { libc::setsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, libc::SO_RCVLOWAT, pointer, size) };
}
