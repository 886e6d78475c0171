// Rules for what embeddings hardly see. They are for English.
#pragma once

#include <string_view>

namespace reprise::semantic {

/// Null if the two questions may mean the same. Otherwise how they differ: "language", "number",
/// "literal", "name", "negation", "opposite" or "order".
const char* compare_wording(std::string_view a, std::string_view b);

/// Whether the questions differ only in letter case, punctuation, contractions and courtesies.
bool have_same_words(std::string_view a, std::string_view b);

/// Leaves out the whole sentences that both questions start or end with.
void drop_common_sentences(std::string_view& a, std::string_view& b);

}  // namespace reprise::semantic
