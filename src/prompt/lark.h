// Users' strings, regular expressions and grammars in llguidance's Lark syntax.
#pragma once

#include <string>
#include <string_view>

namespace reprise {

std::string lark_string(std::string_view text);

/// `\d` means an ASCII digit.
std::string lark_regex(std::string_view pattern);

/// Turns llama.cpp's GBNF into rules, of which `kGbnfRoot` is the first. Throws Error, naming the
/// cause and its line.
std::string lark_from_gbnf(std::string_view grammar);

constexpr const char* kGbnfRoot = "gbnf";

}  // namespace reprise
