// Which of the files in a folder or a repository is the model that a user means.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace reprise {

enum class Listing : uint8_t {
  kComplete,
  /// Only what has been downloaded, so a file that would be preferred may be missing.
  kPartial,
};

/// `quant` may be empty. Gives nothing where the weights are to be imported from safetensors.
/// Throws Error, naming `source`, if no file fits or the choice is unclear.
std::optional<std::string> choose_gguf(const std::string& source,
                                       const std::vector<std::string>& files, Listing listing,
                                       const std::string& quant);

/// The file with the vision tower of the model in the file `model`, if `files` have one that is
/// surely its own: by its name, or because they have no other model.
std::optional<std::string> choose_projector(const std::string& model,
                                            const std::vector<std::string>& files);

}  // namespace reprise
