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
/// The settings of a GGUF file of each architecture, which is then run and planned for a GPU.
Target models();
/// Changes to a weight file, which must never change a logit.
Target weights();
/// An image's file, decoded.
Target images();

}  // namespace reprise::fuzz
