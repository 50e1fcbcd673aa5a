//! Keeps an integer `Div` or `Mod` of the lowest value by -1 from ending the process.
//!
//! The quotient does not fit, so x86 traps, and no engine checks for it. Here it wraps, as on arm64 and in NumPy.
//! The handler covers the whole process, but Rust's own divisions panic before they could trap.

use std::ffi::{c_int, c_void};
use std::{mem, ptr};

pub fn wrap_on_overflow() {
    // SAFETY: all zeros is a valid action, and the handler has the signature that `SA_SIGINFO` calls for.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        (action.sa_sigaction, action.sa_flags) = (trapped as *const () as usize, libc::SA_SIGINFO);
        libc::sigaction(libc::SIGFPE, &action, ptr::null_mut());
    }
}

/// Clearing the upper half of the lowest value negates it, and the instruction runs again. With a divisor of -1 that
/// gives the wrapped quotient and no remainder. With 0 it traps once more, and no longer matches.
unsafe extern "C" fn trapped(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    const FPE_INTDIV: c_int = 1;
    // SAFETY: the kernel gives both pointers for the length of the call, and resumes from these registers.
    let (code, registers) =
        unsafe { ((*info).si_code, &mut (*context.cast::<libc::ucontext_t>()).uc_mcontext.gregs) };
    let (upper, lower) = (registers[libc::REG_RDX as usize], registers[libc::REG_RAX as usize]);
    let is_lowest = (upper, lower) == (-1, i64::MIN) || (upper as i32, lower as i32) == (-1, i32::MIN);
    if code == FPE_INTDIV && is_lowest {
        registers[libc::REG_RDX as usize] = 0;
    } else {
        // SAFETY: both calls are allowed in a handler.
        unsafe {
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
        }
    }
}
