#pragma once

// JSON without nulls, as TOML. Every key and text is quoted, so none can be read as more.

#include <drover/messages/json.hpp>

namespace drover::codex {

/// On one line.
std::string toml_value(const JsonView& value);

std::string toml_document(const JsonView& table);

}  // namespace drover::codex
