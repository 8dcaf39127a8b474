#pragma once

#include <optional>
#include <string_view>

namespace drover::http {

/// A file that the binary carries.
struct Asset {
  std::string_view type;
  std::string_view bytes;
};

/// The dashboard's file at this path, if there is one.
std::optional<Asset> dashboard_file(std::string_view path);

std::string_view openapi_description();

}  // namespace drover::http
