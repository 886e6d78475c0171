// What libFuzzer is let loose on. A target may throw Error, which is a refusal. All else is a find.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace reprise::fuzz {

struct Target {
  void (*run)(std::string_view input);
  std::vector<std::string> seeds;
};

/// A body, read as each API's, laid out and made into tokens.
Target requests();
/// The lines of a log, explained.
Target logs();
/// A model's reply in each family's format, whole and in pieces.
Target replies();
/// Changes to the files of the disk tier, which must only ever cause misses.
Target disk();
/// The JSON files of a transformers model, imported and loaded.
Target imports();

}  // namespace reprise::fuzz
