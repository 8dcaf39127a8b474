#pragma once

#include <compare>
#include <string>

namespace drover {

/// A name that cannot be mistaken for one of another kind. Empty means none.
template <class Kind>
struct Id {
  std::string value;

  bool empty() const { return value.empty(); }
  friend auto operator<=>(const Id&, const Id&) = default;
};

using SessionId = Id<struct SessionKind>;

/// Unique within its session.
using TurnId = Id<struct TurnKind>;

/// Throws `invalid_input` unless `id` is fit to be one. `whose` is such as "a session".
void check_id(std::string_view id, std::string_view whose);

/// A tenant's session is `TENANT@NAME`. It shares no process or home with another tenant's.
inline constexpr char tenant_mark = '@';

/// Empty if it has none.
std::string_view tenant_of(const SessionId& session);

/// Its id without the tenant.
std::string_view name_of_session(const SessionId& session);

/// `id` once it is checked, or a new one if it is empty.
SessionId given_or_new(SessionId id);

}  // namespace drover
