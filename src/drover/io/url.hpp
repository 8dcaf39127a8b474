#pragma once

#include <map>
#include <string>

namespace drover::io {

struct Url {
  bool tls = false;
  std::string host;
  std::string port;
  std::string base;  ///< All before the query, with no slash at its end.
  std::map<std::string, std::string> query;
  bool has_credentials = false;
};

/// Throws `invalid_input`, naming `what`, unless `text` is an http or https URL.
Url parse_url(std::string_view text, std::string_view what);

}  // namespace drover::io
