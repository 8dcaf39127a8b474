#pragma once

// JSON as a tree, for settings. No public header includes this one.

#include <drover/messages/json.hpp>

#include <boost/json.hpp>

namespace drover {

namespace json = boost::json;

/// Throws `invalid_input`, naming `what`.
json::value parse_json(std::string_view text, std::string_view what);

RawJson serialize_json(const json::value& value);

/// Lays `top` over `base`: tables merge, anything else replaces.
void merge(json::object& base, const json::object& top);

/// Lays `value` over the place that a TOML-style dotted key names, such as `a."b.c".d`.
void merge_at(json::object& root, std::string_view dotted_key, json::value value);

}  // namespace drover
