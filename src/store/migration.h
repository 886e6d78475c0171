// What releases before the one store have written: handles, responses, turns, unsent deletions and
// the keys in Valkey, each in its format 1.
#pragma once

#include <filesystem>

#include "store/tables.h"

namespace reprise::store {

/// The item that has this JSON in format 1.
Item from_format_1(Key key, const Json& value);

bool has_earlier_formats(const std::filesystem::path& cache_folder);

/// Moves the files of earlier formats into the tables. A file goes once its contents are on the
/// disk there, so this can be interrupted and repeated. A damaged file stays, with a warning.
/// Throws Error.
void migrate(const std::filesystem::path& cache_folder, Tables& tables);

}  // namespace reprise::store
