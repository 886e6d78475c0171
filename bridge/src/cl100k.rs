//! The vocabulary of OpenAI's embedding models.

use crate::{Sink, reported};
use std::ffi::c_void;
use std::slice::from_raw_parts;

#[unsafe(no_mangle)]
unsafe extern "C" fn reprise_cl100k_text(
    ids: *const u32,
    count: usize,
    sink: Sink,
    user: *mut c_void,
) -> bool {
    let ids = unsafe { from_raw_parts(ids, count) };
    let decode = || tiktoken_rs::cl100k_base_singleton().decode_bytes(ids);
    let Some(bytes) = (unsafe { reported(sink, user, decode) }) else {
        return false;
    };
    let text = String::from_utf8_lossy(&bytes);
    unsafe { sink(user, text.as_ptr(), text.len()) };
    true
}
