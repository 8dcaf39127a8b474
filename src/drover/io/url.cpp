#include <drover/io/url.hpp>
#include <drover/messages/error.hpp>

#include <fmt/core.h>
#include <boost/url/parse.hpp>

namespace drover::io {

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
