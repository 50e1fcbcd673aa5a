//! Memory for the engine's tensors, metered, and aligned inside plain `malloc` blocks.
//!
//! ONNX Runtime's own allocator calls `posix_memalign`. Before glibc 2.38, the scraps that this cuts off keep a
//! freed block from serving the next request of its size, and the heap grows to 15 times the tensor.

use std::ffi::c_void;
use std::mem::transmute;
use std::ptr;

use ort::environment::Environment;
use ort::memory::MemoryInfo;
use ort::sys::{OrtAllocator, OrtMemoryInfo};
use ort::{AsPointer, Error, api};

use crate::engine::meter;

/// Kernels expect this alignment, and may read nearly this far past the end.
const ALIGNMENT: usize = 64;

/// The engine expects an allocator that is out of memory to throw, so the call must be able to unwind.
type Throwing = unsafe extern "system-unwind" fn(*mut OrtAllocator, usize) -> *mut c_void;
type Declared = unsafe extern "system" fn(*mut OrtAllocator, usize) -> *mut c_void;

/// Lies just before a block's data.
struct Header {
    block: *mut c_void,
    counted: usize,
}

#[repr(C)]
struct Allocator {
    interface: OrtAllocator,
    memory: MemoryInfo<'static>,
    /// The engine's own allocator.
    standard: *mut OrtAllocator,
}

/// Offers the allocator to the environment's sessions, for the life of the process.
pub fn register(environment: &Environment) -> ort::Result<()> {
    let mut standard = ptr::null_mut();
    // SAFETY: the two function types differ only in unwinding, and only C++ calls through the pointer. The
    // allocator is never freed, and starts with its interface.
    unsafe {
        Error::result_from_status((api().GetAllocatorWithDefaultOptions)(&raw mut standard))?;
        let interface = OrtAllocator {
            Alloc: Some(transmute::<Throwing, Declared>(allocate)),
            Free: Some(free),
            Info: Some(describe),
            ..OrtAllocator::default()
        };
        let allocator =
            Box::into_raw(Box::new(Allocator { interface, memory: MemoryInfo::default(), standard }));
        Error::result_from_status((api().RegisterAllocator)(environment.ptr().cast_mut(), allocator.cast()))
    }
}

unsafe extern "system-unwind" fn allocate(this: *mut OrtAllocator, size: usize) -> *mut c_void {
    // SAFETY: `this` is what `register` gave. `malloc` aligns to two pointers, so the block has room for the
    // header.
    unsafe {
        let counted = meter::take(size);
        let block = counted.map_or(ptr::null_mut(), |_| libc::malloc(size.saturating_add(2 * ALIGNMENT)));
        if block.is_null() {
            // Rust cannot throw `bad_alloc`, but the engine's allocator does when asked for the impossible.
            let standard = (*this.cast::<Allocator>()).standard;
            let throw = (*standard).Alloc.map(|declared| transmute::<Declared, Throwing>(declared));
            return throw.map_or(block, |throw| throw(standard, isize::MAX as usize));
        }
        let data = block.byte_add(ALIGNMENT - block.addr() % ALIGNMENT);
        data.cast::<Header>().sub(1).write(Header { block, counted: counted.unwrap_or(0) });
        data
    }
}

unsafe extern "system" fn free(_: *mut OrtAllocator, data: *mut c_void) {
    if !data.is_null() {
        // SAFETY: `data` came from `allocate`, which put the header before it.
        unsafe {
            let Header { block, counted } = data.cast::<Header>().sub(1).read();
            meter::give_back(counted);
            libc::free(block);
        }
    }
}

unsafe extern "system" fn describe(this: *const OrtAllocator) -> *const OrtMemoryInfo {
    // SAFETY: `this` is what `register` gave.
    unsafe { (*this.cast::<Allocator>()).memory.ptr() }
}
