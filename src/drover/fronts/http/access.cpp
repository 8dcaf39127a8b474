#include <drover/fronts/http/access.hpp>
#include <drover/io/cipher.hpp>
#include <drover/io/files.hpp>
#include <drover/messages/text.hpp>
#include <drover/messages/variable.hpp>

#include <fmt/core.h>
#include <fnmatch.h>

#include <algorithm>

namespace drover::http {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t max_token_bytes = 4096;

std::vector<fs::path> real_roots(std::vector<fs::path> roots) {
  for (auto& root : roots) {
    if (!fs::is_directory(root))
      throw Failure(ErrorCode::invalid_input,
                    fmt::format("the workspace root {} is not a folder", root.string()));
    root = fs::canonical(root);
  }
  return roots;
}

bool matches_any(const std::vector<std::string>& patterns, const std::string& text) {
  return std::ranges::any_of(patterns, [&](const std::string& pattern) {
    return fnmatch(pattern.c_str(), text.c_str(), FNM_CASEFOLD) == 0;
  });
}

/// A browser cannot give a WebSocket a header, so there the token may come as a subprotocol.
std::string_view token_in(const io::HttpRequest& request) {
  constexpr std::string_view scheme = "bearer ";
  constexpr std::string_view protocol = "bearer.";
  if (const auto given = request.header("authorization");
      lowercase(given.substr(0, scheme.size())) == scheme)
    return trim(given.substr(scheme.size()));
  auto offered = request.header("sec-websocket-protocol");
  const auto at = offered.find(protocol);
  if (!request.is_upgrade || at == std::string_view::npos) return {};
  offered.remove_prefix(at + protocol.size());
  return trim(offered.substr(0, offered.find(',')));
}

}  // namespace

SessionId Caller::session(std::string_view name) const {
  return {tenant.empty() ? std::string(name) : fmt::format("{}{}{}", tenant, tenant_mark, name)};
}

Access::Access(const Settings& settings) : server_(settings.server) {
  const auto roots =
      real_roots(server_.workspace_roots.empty() ? std::vector{settings.session.cwd.value_or(".")}
                                                 : server_.workspace_roots);
  callers_.push_back({{}, operators_token(settings), roots});
  for (const auto& [name, tenant] : server_.tenants) {
    check_id(name.empty() ? " " : name, "a tenant");
    auto token = variable(tenant.token_env);
    if (token.empty() || std::ranges::count(callers_, token, &Caller::token) > 0) {
      throw Failure(
          ErrorCode::invalid_input,
          fmt::format(
              "`server.tenants.{}.token_env` must name a variable that holds a token of its own",
              name));
    }
    callers_.push_back(
        {name, std::move(token),
         tenant.workspace_roots.empty() ? roots : real_roots(tenant.workspace_roots)});
  }
}

std::string Access::operators_token(const Settings& settings) {
  if (!server_.sandbox_id.empty()) {
    const auto secret = variable("DROVER_SECRET");
    if (secret.empty())
      throw Failure(ErrorCode::invalid_input,
                    "a sandbox's id needs DROVER_SECRET to derive the token from");
    return io::keyed_digest(secret, server_.sandbox_id);
  }
  if (auto given = variable("DROVER_TOKEN"); !given.empty()) return given;
  token_file_ = settings.state_dir / "token";
  const auto lock = io::lock_file(settings.state_dir / "token.lock");
  std::string token(
      fs::exists(token_file_) ? trim(without_bom(read_file(token_file_, max_token_bytes))) : "");
  if (token.empty()) {
    token = random_name() + random_name() + random_name() + random_name();
    io::replace_file(token_file_, token + '\n');
  }
  return token;
}

/// Only a name can be rebound to this machine by someone else's DNS.
void Access::check_address(const io::HttpRequest& request) const {
  const auto host = lowercase(request.header("host"));
  auto url = attempt([&] { return io::parse_url("http://" + host, "`Host`"); });
  const auto name = url.ok() && !url.value().has_credentials ? url.value().host : "";
  if (name.empty() ||
      !(name == "localhost" || io::is_ip_address(name) ||
        lowercase(server_.listen).starts_with(name + ':') || matches_any(server_.hosts, name))) {
    throw Failure(ErrorCode::forbidden,
                  fmt::format("the host `{}` is not among `server.hosts`", host));
  }
  const auto origin = lowercase(request.header("origin"));
  if (request.headers.contains("origin") && origin != "http://" + host &&
      origin != "https://" + host && !matches_any(server_.origins, origin)) {
    throw Failure(ErrorCode::forbidden,
                  fmt::format("the origin `{}` is not among `server.origins`", origin));
  }
}

std::string Access::cross_origin_headers(const io::HttpRequest& request) const {
  const std::string origin(request.header("origin"));
  if (origin.empty() || !matches_any(server_.origins, origin)) return {};
  return fmt::format(
      "Vary: Origin\r\nAccess-Control-Allow-Origin: {}\r\nAccess-Control-Allow-Methods: GET, PUT, "
      "POST, PATCH, DELETE\r\n"
      "Access-Control-Allow-Headers: Authorization, Content-Type, "
      "Last-Event-ID\r\nAccess-Control-Expose-Headers: Retry-After\r\n",
      origin);
}

const Caller& Access::identify(const io::HttpRequest& request) const {
  const auto token = token_in(request);
  const Caller* found = nullptr;
  for (const auto& caller : callers_)
    found = io::same_secret(token, caller.token) ? &caller : found;
  if (found != nullptr) return *found;
  throw Failure(ErrorCode::unauthorized,
                "this needs `Authorization: Bearer TOKEN`, with a token that the server knows");
}

const Caller& Access::owner_of(const SessionId& session) const {
  const auto found = std::ranges::find(callers_, tenant_of(session), &Caller::tenant);
  if (found == callers_.end())
    throw Failure(ErrorCode::forbidden, "its tenant is not among `server.tenants`");
  return *found;
}

}  // namespace drover::http
