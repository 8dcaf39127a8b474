#include <drover/cluster/checkout.hpp>
#include <drover/worktrees/changes.hpp>

#include <fmt/core.h>

#include <ranges>
#include <set>

namespace drover::cluster {
namespace {

namespace fs = std::filesystem;
using worktrees::Git;

constexpr std::size_t max_patch_bytes = 32U << 20U;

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

}  // namespace

Checkout::Checkout(const Folders& parents, const std::string& repository,
                   const std::string& revision, const Checkpoint* from)
    : files_(parents.files, "checkout-"), hidden_(parents.hidden, "git-") {
  base_ = fetch(repository, from != nullptr ? from->base : revision);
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

std::string Checkout::fetch(const std::string& repository, const std::string& revision) const {
  const auto hidden = Git::in(hidden_.path()).with_setting("protocol.ext.allow=never");
  auto commit = attempt([&] {
    hidden.run({"init", "--quiet", "--bare", "--template="});
    const auto name = revision.empty() ? "HEAD" : revision;
    const bool is_fetched =
        attempt([&] {
          return hidden.run({"fetch", "-q", "--depth=1", "--", repository, name});
        }).ok();
    // A server need not give a commit by its name, and none does by a short one.
    if (!is_fetched)
      hidden.run({"fetch", "-q", "--tags", "--", repository, "+refs/heads/*:refs/all/*"});
    const auto found = hidden.ask({"rev-parse", "--verify", "--quiet", "--end-of-options",
                                   (is_fetched ? "FETCH_HEAD" : name) + "^{commit}"});
    if (!found) throw Failure(ErrorCode::invalid_input, fmt::format("it has no `{}`", name));
    auto id = found->substr(0, found->find('\n'));
    hidden.run({"update-ref", "refs/heads/base", id});
    return id;
  });
  if (commit.ok()) return commit.value();
  throw Failure(ErrorCode::invalid_input,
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
    made.is_whole = git("all").ask({"add", "--all", "--force", "--ignore-errors"}).has_value();
    made.patch = patch_of(git("all"));
  }
  // Of a repository within, git holds only the name of a commit.
  made.is_whole &= !made.patch.contains("\n+Subproject commit ") &&
                   made.patch.size() <= max_patch_bytes && !secrets.redact(made.patch);
  if (!made.is_whole) made.patch.clear();

  secrets.redact(changes.patch);
  changes.truncated = changes.patch.size() > max_patch_bytes;
  if (changes.truncated) changes.patch.resize(max_patch_bytes);
  made.diff = to_json(changes);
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
