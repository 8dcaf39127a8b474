#include <drover/messages/error.hpp>
#include <drover/messages/ids.hpp>
#include <drover/messages/text.hpp>

#include <fmt/core.h>

#include <algorithm>

namespace drover {

void check_id(std::string_view id, std::string_view whose) {
  constexpr std::size_t max_length = 128;
  const auto allowed = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '-' || c == '_' || c == '.' || c == ':';
  };
  if (id.size() > max_length || !std::ranges::all_of(id, allowed)) {
    throw Failure(
        ErrorCode::invalid_input,
        fmt::format("{}'s id may have up to {} letters, digits and . _ : -", whose, max_length));
  }
}

std::string_view tenant_of(const SessionId& session) {
  const auto mark = session.value.find(tenant_mark);
  return std::string_view(session.value).substr(0, mark == std::string::npos ? 0 : mark);
}

std::string_view name_of_session(const SessionId& session) {
  const auto tenant = tenant_of(session);
  return std::string_view(session.value).substr(tenant.empty() ? 0 : tenant.size() + 1);
}

SessionId given_or_new(SessionId id) {
  check_id(tenant_of(id), "a tenant");
  check_id(name_of_session(id), "a session");
  return id.empty() ? SessionId{"s-" + random_name()} : std::move(id);
}

}  // namespace drover
