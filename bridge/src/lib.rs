//! The C face of minijinja, llguidance, image and tiktoken-rs.
//! `reprise_bridge.h` states the contract of each exported function.

mod cl100k;
mod grammar;
mod picture;
mod python;
mod template;
mod tojson;

use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind};

type Sink = unsafe extern "C" fn(user: *mut c_void, text: *const u8, size: usize);

/// Runs `call`, and turns its error or panic into a message.
fn guarded<T, E: ToString>(call: impl FnOnce() -> Result<T, E>) -> Result<T, String> {
    match catch_unwind(AssertUnwindSafe(call)) {
        Ok(result) => result.map_err(|error| error.to_string()),
        Err(_) => Err("a library panicked".into()),
    }
}

/// Runs `call`, and gives `sink` the reason if it fails.
unsafe fn reported<T, E: ToString>(
    sink: Sink,
    user: *mut c_void,
    call: impl FnOnce() -> Result<T, E>,
) -> Option<T> {
    guarded(call)
        .inspect_err(|reason| unsafe { sink(user, reason.as_ptr(), reason.len()) })
        .ok()
}
