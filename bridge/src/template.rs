//! Chat templates through minijinja, set up as transformers sets up Jinja2.

use crate::{Sink, guarded, python, reported, tojson};
use minijinja::syntax::SyntaxConfig;
use minijinja::{Environment, Error, ErrorKind, State, Value, context};
use std::ffi::{CString, c_char, c_void};

unsafe extern "C" {
    fn reprise_strftime(out: *mut u8, capacity: usize, format: *const c_char, at: i64) -> usize;
}

const NAME: &str = "chat template";

pub fn invalid(message: impl ToString) -> Error {
    Error::new(ErrorKind::InvalidOperation, message.to_string())
}

fn raise_exception(message: String) -> Result<Value, Error> {
    Err(invalid(message))
}

/// The time is a variable of the render, so that a prompt depends on its inputs alone.
fn strftime_now(state: &State, format: String) -> Result<String, Error> {
    let now = i64::try_from(state.lookup("reprise_now").unwrap_or_default())?;
    let format = CString::new(format).map_err(invalid)?;
    let mut out = [0u8; 256];
    let size = unsafe { reprise_strftime(out.as_mut_ptr(), out.len(), format.as_ptr(), now) };
    Ok(String::from_utf8_lossy(&out[..size]).into_owned())
}

fn compile(source: &[u8]) -> Result<Environment<'static>, Error> {
    let mut env = Environment::new();
    env.set_debug(false);
    env.set_syntax(
        SyntaxConfig::builder()
            .trim_blocks(true)
            .lstrip_blocks(true)
            .build()?,
    );
    env.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    env.set_formatter(|out, _, value| match value.as_str() {
        Some(text) => Ok(out.write_str(text)?),
        None => Ok(out.write_str(&python::str(value)?)?),
    });
    env.add_test("iterable", python::is_iterable);
    env.add_test("sequence", python::is_sequence);
    env.add_test("number", python::is_number);
    env.add_test("integer", python::is_integer);
    env.add_test("float", python::is_float);
    env.add_filter("string", python::str);
    env.add_filter("tojson", tojson::tojson);
    env.add_function("raise_exception", raise_exception);
    env.add_function("strftime_now", strftime_now);
    env.add_template_owned(NAME, str::from_utf8(source).map_err(invalid)?.to_owned())?;
    Ok(env)
}

fn render(env: &Environment, packed: &[u8], now: i64) -> Result<String, Error> {
    let variables: Value = rmp_serde::from_slice(packed).map_err(invalid)?;
    env.get_template(NAME)?
        .render(context! { reprise_now => now, ..variables })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn reprise_template_new(
    source: *const u8,
    size: usize,
    sink: Sink,
    user: *mut c_void,
) -> Option<Box<Environment<'static>>> {
    let source = unsafe { std::slice::from_raw_parts(source, size) };
    unsafe { reported(sink, user, || compile(source).map(Box::new)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn reprise_template_render(
    env: &Environment<'static>,
    packed: *const u8,
    size: usize,
    now: i64,
    sink: Sink,
    user: *mut c_void,
) -> bool {
    let packed = unsafe { std::slice::from_raw_parts(packed, size) };
    let result = guarded(|| render(env, packed, now));
    let (Ok(text) | Err(text)) = &result;
    unsafe { sink(user, text.as_ptr(), text.len()) };
    result.is_ok()
}

#[unsafe(no_mangle)]
extern "C" fn reprise_template_free(_env: Option<Box<Environment<'static>>>) {}
