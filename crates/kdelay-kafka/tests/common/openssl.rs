//! Keeps OpenSSL from freeing its state at exit, while an abandoned client's threads still use it.
//!
//! kdelay skips that handler with `client::exit`, which a test harness cannot call.

#![cfg(target_os = "linux")]
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};

unsafe extern "C" {
    fn OPENSSL_init_crypto(options: u64, settings: *const c_void) -> c_int;
}

extern "C" fn skip_exit_handler() {
    const OPENSSL_INIT_NO_ATEXIT: u64 = 0x0008_0000;
    // SAFETY: the settings may be null.
    unsafe { OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, std::ptr::null()) };
}

/// Only the process's first use of OpenSSL can choose, so this runs before `main`.
#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = skip_exit_handler;
