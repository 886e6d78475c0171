// Real models' chat templates, from the source of llama.cpp that the build fetches.
#pragma once

#include <string>
#include <vector>

#include "prompt/template_traits.h"

namespace reprise::testing {

std::vector<std::string> real_template_names();
const TemplateTraits& traits_of_template(const std::string& name);

/// One template for each way of writing calls.
const std::vector<std::string>& varied_template_names();

}  // namespace reprise::testing
