// What a local model does with each field of a request: honours it, knows it to be harmless, or
// refuses it. `field_rules.json` says which, and a test holds that file to the official SDKs'
// types.
//
// The file has a shape for each kind of object. A shape sorts the object's keys into these groups:
//
//   honoured  The request's reader acts on the key.
//   nested    The same, and the value, or each of its items, has this shape or the one so named.
//   opaque    The same, and the reader takes the value as a whole, whatever is in it.
//   harmless  By reason. The reply is right with or without the key.
//   refused   By complaint. Each key has the values that are let through, such as its default. An
//             array is also let through if all its items are.
//   also      The shapes whose groups are added to this one's. Of two rules for a key, the later
//             shape's holds, and this shape's above all.
//
// The key "type=NAME" stands for an object of that `type`, and a final "*" for any ending. In a
// shape with such keys, other types are refused, and `untyped` is the type of an object without
// one. Any other key that a shape does not list is ignored, since clients add their own.
#pragma once

#include <string_view>

#include "base/json.h"

namespace reprise {

/// Throws RequestError, naming the field, if `body` has one that the shape of this name refuses.
/// Whether values are well formed is left to the readers.
void check_fields(std::string_view shape, const Json& body);

}  // namespace reprise
