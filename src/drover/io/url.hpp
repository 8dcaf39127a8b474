#pragma once

#include <map>
#include <string>
#include <vector>

namespace drover::io {

struct Url {
  bool tls = false;
  std::string host;
  std::string port;
  std::string base;  ///< All before the query, with no slash at its end.
  std::map<std::string, std::string> query;
  bool has_credentials = false;
};

/// The target of an HTTP request, decoded.
struct Target {
  std::vector<std::string> path;
  std::map<std::string, std::string, std::less<>> query;
};

/// Throws `invalid_input`.
Target parse_target(std::string_view text);

struct Address {
  std::string host;
  std::uint16_t port = 0;
};

/// Reads `HOST:PORT`, and gives `localhost` as its address. Throws `invalid_input`, naming `what`.
Address parse_address(std::string_view text, std::string_view what);

bool is_ip_address(const std::string& host);

/// Throws `invalid_input`, naming `what`, unless `text` is an http or https URL.
Url parse_url(std::string_view text, std::string_view what);

}  // namespace drover::io
