#include <drover/io/url.hpp>
#include <drover/messages/error.hpp>

#include <fmt/core.h>
#include <boost/url/authority_view.hpp>
#include <boost/url/parse.hpp>

namespace drover::io {

Target parse_target(std::string_view text) {
  const auto parsed = boost::urls::parse_origin_form(text);
  if (!parsed) throw Failure(ErrorCode::invalid_input, "the path is not that of a URL");
  Target target;
  for (auto segment : parsed->segments()) target.path.push_back(std::move(segment));
  for (const auto& parameter : parsed->params()) {
    if (!parameter.key.empty()) target.query[parameter.key] = parameter.value;
  }
  return target;
}

Address parse_address(std::string_view text, std::string_view what) {
  const auto parsed = boost::urls::parse_authority(text);
  if (!parsed || parsed->host().empty() || parsed->port().empty() ||
      (parsed->port_number() == 0 && parsed->port() != "0"))
    throw Failure(ErrorCode::invalid_input, fmt::format("{} takes HOST:PORT", what));
  const auto host = parsed->host_address();
  return {host == "localhost" ? "127.0.0.1" : host, parsed->port_number()};
}

bool is_ip_address(const std::string& host) {
  return boost::urls::parse_ipv4_address(host) || boost::urls::parse_ipv6_address(host);
}

Url parse_url(std::string_view text, std::string_view what) {
  using boost::urls::scheme;
  const auto parsed = boost::urls::parse_uri(text);
  if (!parsed || parsed->host().empty() ||
      (parsed->scheme_id() != scheme::http && parsed->scheme_id() != scheme::https)) {
    // The text is not quoted: it may hold a key.
    throw Failure(ErrorCode::invalid_input,
                  fmt::format("{} is not an http:// or https:// URL", what));
  }
  Url url;
  url.tls = parsed->scheme_id() == scheme::https;
  url.host = parsed->host_address();
  url.port = parsed->port();
  if (url.port.empty()) url.port = url.tls ? "443" : "80";
  url.base = text.substr(0, text.find_first_of("?#"));
  url.base.erase(url.base.find_last_not_of('/') + 1);
  for (const auto& parameter : parsed->encoded_params()) {
    url.query.emplace(std::string(parameter.key), std::string(parameter.value));
  }
  url.has_credentials = parsed->has_userinfo();
  return url;
}

}  // namespace drover::io
