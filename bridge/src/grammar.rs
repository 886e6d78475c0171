//! Constrained decoding through llguidance.

use crate::{Sink, reported};
use llguidance::api::TopLevelGrammar;
use llguidance::toktrie::{ApproximateTokEnv, TokEnv, TokRxInfo, TokTrie};
use llguidance::{Matcher, ParserFactory};
use std::error::Error;
use std::ffi::c_void;
use std::slice::{from_raw_parts, from_raw_parts_mut};
use std::sync::Arc;

type Outcome<T> = Result<T, Box<dyn Error>>;

#[repr(C)]
struct Piece {
    bytes: *const u8,
    size: usize,
    is_marker: bool,
}

#[unsafe(no_mangle)]
unsafe extern "C" fn reprise_vocabulary_new(
    pieces: *const Piece,
    count: usize,
    ends: *const u32,
    end_count: usize,
    sink: Sink,
    user: *mut c_void,
) -> Option<Box<ParserFactory>> {
    let word = |piece: &Piece| {
        let prefix = [TokTrie::SPECIAL_TOKEN_MARKER];
        let bytes = unsafe { from_raw_parts(piece.bytes, piece.size) };
        [&prefix[..usize::from(piece.is_marker)], bytes].concat()
    };
    let build = || -> Outcome<_> {
        let words: Vec<_> = unsafe { from_raw_parts(pieces, count) }
            .iter()
            .map(word)
            .collect();
        let ends = unsafe { from_raw_parts(ends, end_count) };
        let trie = TokTrie::from(&TokRxInfo::new(count.try_into()?, ends[0]), &words);
        let tokens: TokEnv = Arc::new(ApproximateTokEnv::new(trie.with_eos_tokens(ends)));
        let mut factory = ParserFactory::new_simple(&tokens)?;
        factory.quiet().limits_mut().verbose_errors = false;
        Ok(Box::new(factory))
    };
    unsafe { reported(sink, user, build) }
}

#[unsafe(no_mangle)]
extern "C" fn reprise_vocabulary_free(_factory: Option<Box<ParserFactory>>) {}

#[unsafe(no_mangle)]
unsafe extern "C" fn reprise_matcher_new(
    factory: &ParserFactory,
    lark: *const u8,
    size: usize,
    sink: Sink,
    user: *mut c_void,
) -> Option<Box<Matcher>> {
    let build = || -> Outcome<_> {
        let lark = str::from_utf8(unsafe { from_raw_parts(lark, size) })?;
        let parser = factory.create_parser(TopLevelGrammar::from_lark(lark.into()))?;
        Ok(Box::new(Matcher::new(Ok(parser))))
    };
    unsafe { reported(sink, user, build) }
}

#[unsafe(no_mangle)]
extern "C" fn reprise_matcher_copy(matcher: &Matcher) -> Box<Matcher> {
    Box::new(matcher.deep_clone())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn reprise_matcher_mask(
    matcher: &mut Matcher,
    words: *mut u32,
    count: usize,
    sink: Sink,
    user: *mut c_void,
) -> bool {
    let apply = || -> Outcome<()> {
        let allowed = matcher.compute_mask_or_eos()?;
        let words = unsafe { from_raw_parts_mut(words, count) };
        for (word, bits) in words.iter_mut().zip(allowed.as_slice()) {
            *word = *bits;
        }
        Ok(())
    };
    unsafe { reported(sink, user, apply) }.is_some()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn reprise_matcher_accept(
    matcher: &mut Matcher,
    token: u32,
    sink: Sink,
    user: *mut c_void,
) -> bool {
    matcher.is_stopped()
        || unsafe { reported(sink, user, || matcher.consume_token(token)) }.is_some()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn reprise_matcher_forced(
    matcher: &Matcher,
    tokens: *mut u32,
    most: usize,
) -> usize {
    // Forcing moves a parser on, and drafts must leave the reply's own as it is.
    let bytes = matcher.clone().compute_ff_bytes();
    let Ok(vocabulary) = matcher.tok_env() else {
        return 0;
    };
    let (forced, _) = vocabulary.tokenize_bytes_marker(&bytes);
    let count = forced.len().min(most);
    unsafe { from_raw_parts_mut(tokens, count) }.copy_from_slice(&forced[..count]);
    count
}

#[unsafe(no_mangle)]
extern "C" fn reprise_matcher_free(_matcher: Option<Box<Matcher>>) {}
