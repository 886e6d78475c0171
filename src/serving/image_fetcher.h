#pragma once

#include <string>
#include <vector>

namespace reprise {

/// Downloads the file at a client's URL, if its host is one of `hosts`. Each of those is a name or
/// an address, with `:PORT` unless that is the scheme's own. Throws Error.
std::string fetch_image(const std::vector<std::string>& hosts, const std::string& url);

}  // namespace reprise
