#include <drover/fronts/http/bounds.hpp>
#include <drover/io/files.hpp>
#include <drover/launch/launchers.hpp>

#include <fmt/format.h>

#include <algorithm>

namespace drover::http {
namespace {

namespace fs = std::filesystem;

Sandbox widest(const Settings& settings) {
  return settings.server.max_sandbox.value_or(sandbox_of(settings.session));
}

bool is_too_wide(Sandbox sandbox, const Settings& settings) {
  return is_confined(widest(settings)) && sandbox > widest(settings);
}

bool allows(const Settings& settings, Liberty liberty) {
  const bool only_widens = liberty == Liberty::network || liberty == Liberty::escalation;
  return std::ranges::count(settings.server.allow, liberty) > 0 ||
         (only_widens && !is_confined(widest(settings)));
}

/// Below a root, what lies in these is run or obeyed outside the sandbox.
bool is_guarded(const fs::path& step) {
  return step == ".git" || step == ".codex" || step == ".agents" || step == ".aws";
}

/// A far folder is judged by its spelling, and refused later if a link there leads to it.
bool lies_in(const fs::path& folder, const std::vector<fs::path>& roots, bool is_far = false) {
  std::error_code unknown;
  const auto real =
      is_far ? launch::far_spelling(folder) : fs::weakly_canonical(fs::absolute(folder), unknown);
  return !unknown && std::ranges::any_of(roots, [&](const fs::path& root) {
    return io::is_within(real, root) &&
           std::ranges::none_of(real.lexically_relative(root), is_guarded);
  });
}

void check_folders(const Settings& settings, const Caller& caller, const SessionSettings& session) {
  const bool is_far = launch::has_far_workspace(settings, session);
  const bool may_be_far = session.launcher && !settings.cluster.url.empty();
  std::vector closed{settings.data_dir};
  // The engine refuses these, but a worker's knows only its own.
  for (const auto& folder : {settings.state_dir, settings.sqlite_dir}) {
    if (!settings.cluster.url.empty() && !folder.empty()) closed.push_back(folder);
  }
  const auto check = [&](std::string_view key, const fs::path& folder,
                         const std::vector<fs::path>& roots) {
    const auto fits = [&](bool as_far) {
      return lies_in(folder, roots, as_far) && !lies_in(folder, closed, as_far);
    };
    if (fits(is_far) && (!may_be_far || fits(true))) return;
    throw Failure(ErrorCode::forbidden,
                  fmt::format("`{}`: {} is not within the server's workspace roots, or lies in a "
                              "folder there that is protected",
                              key, folder.string()));
  };
  if (!session.repository) check("cwd", session.cwd.value_or("."), caller.roots);
  auto writable = caller.roots;
  for (const auto& root : settings.session.writable_roots.value_or(std::vector<fs::path>{}))
    writable.push_back(fs::weakly_canonical(root));
  for (const auto& root : session.writable_roots.value_or(std::vector<fs::path>{}))
    check("writable_roots", root, writable);
}

/// A worker would fetch it with its own rights, from its own disk too.
void check_repository(const Settings& settings, const std::string& url) {
  const bool may_climb = url.contains("..") || url.contains('%');
  const auto covers = [&](const std::string& allowed) {
    return url == allowed || (allowed.ends_with('/') && url.starts_with(allowed) && !may_climb);
  };
  if (url != settings.session.repository &&
      std::ranges::none_of(settings.server.repositories, covers))
    throw Failure(ErrorCode::forbidden,
                  "this server does not allow that `repository`; the operator can add it to "
                  "`server.repositories`");
}

/// Launchers have no order from wide to narrow, so a request has only those that are named.
void check_launcher(const Settings& settings, const SessionSettings& session,
                    const SessionSettings& asked) {
  std::set open(std::from_range, settings.server.launchers);
  // The default is then the workers', which need not be `local`.
  const bool leaves_default = !settings.cluster.url.empty() && !settings.session.launcher;
  if (leaves_default && !asked.launcher) return;
  if (!leaves_default) open.insert(launch::launcher_of(settings.session));
  if (open.contains(launch::launcher_of(session))) return;
  throw Failure(ErrorCode::forbidden,
                fmt::format("this server does not allow the launcher `{}`; the operator can add it "
                            "to `server.launchers`",
                            launch::launcher_of(session)));
}

/// The operator's caps are the most that a request may choose.
void check_budget(const Budget& most, const Budget& asked) {
  for (const auto& [prefix, scope] :
       {std::pair{"", &Budget::session}, {"turn.", &Budget::turn}, {"batch.", &Budget::batch}}) {
    cap_fields(
        [lead = prefix](std::string_view key, const auto& limit, const auto& cap) {
          if (limit && cap > limit)
            throw Failure(ErrorCode::forbidden,
                          fmt::format("`budget.{}{}` is above this server's", lead, key));
        },
        most.*scope, asked.*scope);
  }
}

}  // namespace

Settings with_server_defaults(Settings settings) {
  if (is_too_wide(sandbox_of(settings.session), settings))
    throw Failure(ErrorCode::invalid_input,
                  "`server.max_sandbox` is narrower than the default, `session.sandbox`");
  settings.owner = "drover serve";
  settings.session.answers_approvals = true;
  settings.session.may_escalate = allows(settings, Liberty::escalation);
  return settings;
}

void check_bounds(const Settings& settings, const Caller& caller, const SessionSettings& stored,
                  const SessionSettings& asked) {
  const auto session = layered(layered(settings.session, stored), asked);
  if (is_too_wide(sandbox_of(session), settings)) {
    throw Failure(ErrorCode::forbidden,
                  fmt::format("the sandbox `{}` is wider than this server's widest, `{}`",
                              name_of(sandbox_of(session)), name_of(widest(settings))));
  }
  if (settings.session.environment == Execution::none && session.environment != Execution::none)
    throw Failure(ErrorCode::forbidden, "`environment`: this server runs no commands");
  const auto endpoint = session.endpoint.value_or(std::string(default_endpoint));
  if (const auto& open = settings.server.endpoints;
      open && std::ranges::count(*open, endpoint) == 0)
    throw Failure(ErrorCode::forbidden,
                  fmt::format("`endpoint` must be one of: {}", fmt::join(*open, ", ")));
  check_launcher(settings, session, asked);
  check_folders(settings, caller, session);
  if (session.repository) check_repository(settings, *session.repository);
  if (settings.session.budget && asked.budget)
    check_budget(*settings.session.budget, *asked.budget);

  const auto need = [&](bool is_used, Liberty liberty) {
    if (!is_used || allows(settings, liberty)) return;
    throw Failure(
        ErrorCode::forbidden,
        fmt::format("this server does not allow `{}`; the operator can add it to `server.allow`",
                    name_of(liberty)));
  };
  need(asked.config.text != "{}", Liberty::config);
  need(!asked.env.empty(), Liberty::env);
  need(asked.mcp_servers &&
           std::ranges::any_of(*asked.mcp_servers,
                               [](const auto& entry) { return !entry.second.command.empty(); }),
       Liberty::stdio_mcp);
  need(grants_network(session) && !grants_network(settings.session), Liberty::network);
}

bool may_use(const Settings& settings, const std::string& endpoint) {
  const auto& open = settings.server.endpoints;
  return !open || std::ranges::any_of(*open, [&](const std::string& name) {
    const auto pool = settings.endpoints.find(name);
    return name == endpoint || (pool != settings.endpoints.end() &&
                                std::ranges::count(pool->second.pool, endpoint) > 0);
  });
}

fs::path default_workspace(const Settings& settings, const Caller& caller) {
  const auto usual = settings.session.cwd.value_or(".");
  return lies_in(usual, caller.roots) ? fs::absolute(usual) : caller.roots.front();
}

}  // namespace drover::http
