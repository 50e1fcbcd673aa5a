//! Settings of the whole process that the engines' C++ libraries depend on.

/// Call first in `main`, before any thread starts.
pub fn prepare_process() {
    // Microsoft's builds report usage otherwise, and read this before any call could tell them not to.
    // SAFETY: the process has one thread, so nothing reads the environment meanwhile.
    unsafe { std::env::set_var("ORT_DISABLE_TELEMETRY", "1") };

    // Sessions run without an arena, which would keep its peak for ever. These settings let glibc reuse a
    // run's scratch memory in its place, rather than map it and fault it in again each time.
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    for (setting, value) in [(libc::M_MMAP_THRESHOLD, 32 << 20), (libc::M_TRIM_THRESHOLD, 64 << 20)] {
        // SAFETY: `mallopt` takes plain integers and ignores values that it does not support.
        unsafe { libc::mallopt(setting, value) };
    }
}

/// Returns freed memory to the system; glibc keeps an unloaded model's otherwise.
pub fn release_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: `malloc_trim` is thread-safe and touches only free memory.
    unsafe {
        libc::malloc_trim(0);
    }
}
