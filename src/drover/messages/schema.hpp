#pragma once

#include <drover/messages/json.hpp>

namespace drover {

/// `schema` on one line. Throws `invalid_input`, naming `what`, unless it is a JSON Schema.
RawJson checked_schema(const RawJson& schema, std::string_view what);

/// `text` on one line. Throws `invalid_output`, naming `what` and the place, unless it is JSON
/// that matches `schema`.
RawJson matching_schema(const RawJson& schema, std::string_view text, std::string_view what);

}  // namespace drover
