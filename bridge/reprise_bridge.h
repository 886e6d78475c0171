// The C face of the Rust crates that reprise uses. Text is UTF-8 with a length, never terminated.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

extern "C" {

struct RepriseMatcher;
struct RepriseTemplate;
struct RepriseVocabulary;

/// Receives a call's result or its error message, once, before the call returns.
using RepriseSink = void (*)(void* user, const char* text, size_t size);

/// Compiles a chat template. On failure, gives `sink` the reason and returns null.
RepriseTemplate* reprise_template_new(const char* source, size_t size, RepriseSink sink,
                                      void* user);

/// Renders with the variables of a MessagePack map, at a time in Unix seconds. Gives `sink` the
/// text, or the reason and returns false. Any number of threads may render one template at once.
/// A binary value is the text of a number.
bool reprise_template_render(const RepriseTemplate* compiled, const char* packed, size_t size,
                             int64_t now, RepriseSink sink, void* user);

void reprise_template_free(RepriseTemplate* compiled);

struct ReprisePiece {
  const char* bytes;
  size_t size;
  /// A grammar allows it only by its id.
  bool is_marker;
};

/// Indexes a vocabulary, in which `ends` (at least one) end a reply. Fails as a template does.
RepriseVocabulary* reprise_vocabulary_new(const ReprisePiece* pieces, size_t count,
                                          const uint32_t* ends, size_t end_count, RepriseSink sink,
                                          void* user);
void reprise_vocabulary_free(RepriseVocabulary* vocabulary);

/// Compiles a grammar in llguidance's Lark syntax, on any thread. Fails as a template does.
RepriseMatcher* reprise_matcher_new(const RepriseVocabulary* vocabulary, const char* lark,
                                    size_t size, RepriseSink sink, void* user);
RepriseMatcher* reprise_matcher_copy(const RepriseMatcher* matcher);

/// Sets a bit in the zeroed `words` for each token that may come next. This and the next give
/// `sink` the reason and return false on failure.
bool reprise_matcher_mask(RepriseMatcher* matcher, uint32_t* words, size_t count, RepriseSink sink,
                          void* user);
bool reprise_matcher_accept(RepriseMatcher* matcher, uint32_t token, RepriseSink sink, void* user);
/// Writes up to `most` tokens that spell the bytes which the grammar forces, and returns how many.
size_t reprise_matcher_forced(const RepriseMatcher* matcher, uint32_t* tokens, size_t most);
void reprise_matcher_free(RepriseMatcher* matcher);

/// Reads the width and height of an image, as it is shown, from a file in base64 with no padding.
/// It decodes no pixel. This and the next give `sink` the reason and return false on failure.
bool reprise_image_size(const char* base64, size_t size, uint32_t* sides, RepriseSink sink,
                        void* user);
/// Fills `rgb`, which has three bytes for each of those pixels, row by row.
bool reprise_image_decode(const char* base64, size_t size, uint8_t* rgb, size_t rgb_size,
                          RepriseSink sink, void* user);

/// Gives `sink` the text of at least one token of OpenAI's cl100k_base. Fails as a template does.
bool reprise_cl100k_text(const uint32_t* ids, size_t count, RepriseSink sink, void* user);

/// A sink whose `user` is a std::string.
inline void reprise_assign(void* user, const char* text, size_t size) {
  static_cast<std::string*>(user)->assign(text, size);
}

/// Supplied by the caller's side: formats `seconds` since the epoch as local time.
size_t reprise_strftime(char* out, size_t capacity, const char* format, long long seconds);
}
