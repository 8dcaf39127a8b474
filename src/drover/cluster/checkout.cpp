#include <drover/cluster/checkout.hpp>
#include <drover/io/process.hpp>
#include <drover/worktrees/changes.hpp>

#include <fmt/core.h>

#include <algorithm>
#include <csignal>
#include <ranges>
#include <set>
#include <sstream>

namespace drover::cluster {
namespace {

namespace fs = std::filesystem;
using worktrees::Git;

constexpr std::size_t max_patch_bytes = 32U << 20U;
constexpr Duration fetch_time = std::chrono::hours(1);
constexpr Duration fetch_look_interval{100};

/// What git cannot write out is not worth reading in.
bool is_small(const fs::path& folder, const std::string& paths) {
  std::uintmax_t bytes = 0;
  for (const auto path : std::views::split(paths, '\0')) {
    std::error_code none;
    const auto size = fs::file_size(folder / std::string_view(path), none);
    bytes += none ? 0 : size;
  }
  return bytes <= max_patch_bytes;
}

/// As `Git::in(into)` would run it, but it can be stopped: the server may stay silent for ever.
io::Exit fetch_while(const std::function<bool()>& is_wanted, const fs::path& into,
                     const worktrees::Words& arguments) {
  io::Command command{
      {"git", "-C", into, "-c", "core.hooksPath=/dev/null", "-c", "core.fsmonitor=false", "-c",
       "protocol.ext.allow=never", "fetch", "-q", "--no-recurse-submodules"},
      io::current_environment()};
  command.arguments.append_range(arguments);
  std::erase_if(command.environment, [](const auto& entry) {
    constexpr std::array harmless{"GIT_CONFIG_", "GIT_EXEC_PATH", "GIT_SSH", "GIT_SSL_"};
    return entry.first.starts_with("GIT_") && std::ranges::none_of(harmless, [&](const char* lead) {
             return entry.first.starts_with(lead);
           });
  });
  command.environment["GIT_TERMINAL_PROMPT"] = "0";

  std::promise<io::Exit> exited;
  auto outcome = exited.get_future();
  io::Loop loop;
  const auto process = io::local_launcher(loop)(
      command, {.output = [](const std::string&) {},
                .output_closed = [] {},
                .exited = [&](io::Exit how) { exited.set_value(std::move(how)); }});
  process->close_input();
  const auto deadline = Clock::now() + fetch_time;
  while (outcome.wait_for(fetch_look_interval) == std::future_status::timeout) {
    const bool is_late = Clock::now() >= deadline;
    if (!is_late && is_wanted()) continue;
    process->signal(SIGKILL);
    outcome.wait();
    throw is_late ? Failure(ErrorCode::request_timeout, "`git fetch` has not ended in an hour")
                  : Failure(ErrorCode::closed, "`git fetch` was stopped");
  }
  return outcome.get();
}

struct KeyedFiles {
  worktrees::Words paths;
  worktrees::Words as_before;  ///< For `update-index --index-info`.
};

/// The changed files that hold a key, or did. A binary patch has both sides, and in a form in
/// which no key can be found.
KeyedFiles keyed_files(const Git& git, const std::string& base, const Secrets& secrets) {
  struct Entry {
    std::string path, old_mode, old_id, new_id;
  };
  std::vector<Entry> entries;
  std::string ids;
  std::istringstream listed(git.run({"diff-index", "--cached", "-z", "--no-renames", base}));
  for (std::string head, new_mode; std::getline(listed, head, '\0');) {
    auto& entry = entries.emplace_back();
    std::istringstream(head.substr(1)) >> entry.old_mode >> new_mode >> entry.old_id >>
        entry.new_id;
    std::getline(listed, entry.path, '\0');
    ids += fmt::format("{}\n{}\n", entry.old_id, entry.new_id);
  }
  if (entries.empty()) return {};

  std::istringstream objects(git.run({"cat-file", "--batch=%(objectsize)"}, std::move(ids)));
  const auto next_has_key = [&] {
    std::string size;
    std::getline(objects, size);
    if (size.ends_with(" missing")) return false;
    std::string content(std::stoull(size) + 1, '\0');
    objects.read(content.data(), std::ssize(content));
    return secrets.redact(content);
  };
  KeyedFiles keyed;
  for (const auto& entry : entries) {
    const bool had_key = next_has_key();
    if (!next_has_key() && !had_key) continue;
    keyed.paths.push_back(entry.path);
    keyed.as_before.push_back(fmt::format("{} {}\t{}", entry.old_mode, entry.old_id, entry.path));
  }
  return keyed;
}

}  // namespace

Checkout::Checkout(const Folders& parents, const std::string& repository,
                   const std::string& revision, const Checkpoint* from,
                   const std::function<bool()>& is_wanted)
    : files_(parents.files, "checkout-"), hidden_(parents.hidden, "git-") {
  base_ = fetch(repository, from != nullptr ? from->base : revision, is_wanted);
  const auto own = Git::in(folder());
  own.run({"init", "--quiet", "--template="});
  own.run({"fetch", "--quiet", "--update-shallow", hidden_.path(), "refs/heads/base"});
  own.run({"update-ref", "--no-deref", "HEAD", base_});
  own.run({"read-tree", base_});
  git("index").run({"read-tree", "--reset", "-u", base_});
  if (from == nullptr || from->patch.empty()) return;
  const auto applied =
      attempt([&] { return git("index").run({"apply", "--whitespace=nowarn"}, from->patch); });
  if (!applied.ok()) throw Failure(lost_files());
}

std::string Checkout::fetch(const std::string& repository, const std::string& revision,
                            const std::function<bool()>& is_wanted) const {
  const auto hidden = Git::in(hidden_.path());
  auto commit = attempt([&] {
    hidden.run({"init", "--quiet", "--bare", "--template="});
    const auto name = revision.empty() ? "HEAD" : revision;
    const bool is_fetched =
        fetch_while(is_wanted, hidden_.path(), {"--depth=1", "--", repository, name}).code == 0;
    // A server need not give a commit by its name, and none does by a short one.
    if (!is_fetched) {
      const auto all = fetch_while(is_wanted, hidden_.path(),
                                   {"--tags", "--", repository, "+refs/heads/*:refs/all/*"});
      if (all.code != 0) throw Failure(ErrorCode::invalid_input, "`git fetch` " + all.describe());
    }
    const auto found = hidden.ask({"rev-parse", "--verify", "--quiet", "--end-of-options",
                                   (is_fetched ? "FETCH_HEAD" : name) + "^{commit}"});
    if (!found) throw Failure(ErrorCode::invalid_input, fmt::format("it has no `{}`", name));
    auto id = found->substr(0, found->find('\n'));
    hidden.run({"update-ref", "refs/heads/base", id});
    return id;
  });
  if (commit.ok()) return commit.value();
  const auto code = commit.error().code;
  throw Failure(code == ErrorCode::closed || code == ErrorCode::request_timeout
                    ? code
                    : ErrorCode::invalid_input,
                fmt::format("`repository`: {}: {}", repository, commit.error().message));
}

Git Checkout::git(const char* index) const {
  return Git::sealed(hidden_.path(), hidden_.path() / "objects")
      .with_setting("core.excludesFile=/dev/null")
      .on(folder(), hidden_.path() / index);
}

Checkpoint Checkout::checkpoint(std::uint64_t seq, const Secrets& secrets) const {
  Checkpoint made{seq, base_};
  const auto kept = git("index");
  const auto patch_of = [&](const Git& of) {
    return of.run({"diff-index", "--cached", "--patch", "--binary", "--no-renames", base_});
  };
  // It fails for a repository within that has no commit, and adds the rest.
  made.is_whole = kept.ask({"add", "--all", "--ignore-errors"}).has_value();
  worktrees::Changes changes{base_, base_};
  changes.files = worktrees::parse_diff(
      kept.run({"diff-index", "--cached", "-z", "--raw", "--numstat", "--no-renames", base_}));
  const auto keyed = keyed_files(kept, base_, secrets);
  if (!keyed.paths.empty()) {
    // The next `add` brings them back.
    kept.run({"update-index", "-z", "--index-info"}, worktrees::joined(keyed.as_before));
    changes.uncommitted = keyed.paths;
    made.is_whole = false;
  }
  made.patch = changes.patch = patch_of(kept);
  if (!is_utf8(changes.patch)) {
    // JSON could not carry it as text.
    const auto attributes = hidden_.path() / "info/attributes";
    fs::create_directories(attributes.parent_path());
    io::replace_file(attributes, "* -diff\n");
    changes.patch = patch_of(kept);
    fs::remove(attributes);
  }

  const auto ignored = kept.run({"ls-files", "-z", "--others", "--ignored", "--exclude-standard"});
  made.is_whole &= is_small(folder(), ignored);
  if (!ignored.empty() && made.is_whole) {
    worktrees::copy_index(hidden_.path() / "index", hidden_.path() / "all");
    made.is_whole = git("all").ask({"add", "--all", "--force", "--ignore-errors"}).has_value() &&
                    keyed_files(git("all"), base_, secrets).paths.empty();
    made.patch = patch_of(git("all"));
  }
  // Of a repository within, git holds only the name of a commit.
  made.is_whole &= !made.patch.contains("\n+Subproject commit ") &&
                   made.patch.size() <= max_patch_bytes && !secrets.redact(made.patch);
  if (!made.is_whole) made.patch.clear();

  // A file's name may still hold a key.
  changes.truncated = secrets.redact(changes.patch) || !keyed.paths.empty() ||
                      changes.patch.size() > max_patch_bytes;
  changes.patch.resize(std::min(changes.patch.size(), max_patch_bytes));
  made.diff = to_json(changes);
  secrets.redact(made.diff.text);
  return made;
}

CallCount count_calls(io::Store& store, io::SessionKey session, std::uint64_t after) {
  CallCount count;
  std::set<std::string> running;
  store.scan(session, after, [&](const Event& event) {
    if (const auto* call = event.as<ToolCall>(); call != nullptr && !call->host) {
      ++count.begun;
      running.insert(call->id);
    } else if (const auto* result = event.as<ToolResult>()) {
      running.erase(result->id);
    }
    return true;
  });
  count.running = running.size();
  return count;
}

Error lost_files() {
  return {ErrorCode::workspace_lost,
          "files that the session had not committed were lost with its worker, so it cannot go on"};
}

}  // namespace drover::cluster
