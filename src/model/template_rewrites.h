#pragma once

#include <string>

namespace reprise {

/// A chat template's source that renders the same text as in transformers: without what minijinja
/// lacks, and without the usual searches that go through all messages for each one.
std::string rewrite_template(std::string source);

}  // namespace reprise
