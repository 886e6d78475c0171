// The C face of the Rust crates that reprise uses. Text is UTF-8 with a length, never terminated.
#pragma once

#include <cstddef>

extern "C" {

struct RepriseTemplate;

/// Receives a call's result or its error message, once, before the call returns.
using RepriseSink = void (*)(void* user, const char* text, size_t size);

/// Compiles a chat template. On failure, gives `sink` the reason and returns null.
RepriseTemplate* reprise_template_new(const char* source, size_t size, RepriseSink sink,
                                      void* user);

/// Renders with the variables of a JSON object. Gives `sink` the text, or the reason and returns
/// false. Any number of threads may render one template at once.
bool reprise_template_render(const RepriseTemplate* compiled, const char* json, size_t size,
                             RepriseSink sink, void* user);

void reprise_template_free(RepriseTemplate* compiled);

/// Supplied by the caller's side: formats `seconds` since the epoch as local time.
size_t reprise_strftime(char* out, size_t capacity, const char* format, long long seconds);
}
