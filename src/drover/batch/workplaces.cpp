#include <drover/batch/workplaces.hpp>
#include <drover/io/files.hpp>
#include <drover/launch/launchers.hpp>

#include <fmt/core.h>

namespace drover::batch {
namespace {

namespace fs = std::filesystem;

}  // namespace

Workplaces::Workplaces(const Settings& settings, Isolation isolation, worktrees::Options options)
    : settings_(settings), isolation_(isolation), worktrees_(settings, std::move(options)) {}

std::optional<fs::path> Workplaces::written_folder(const Task& task) const {
  const auto given = layered(settings_.session, task.settings);
  if (sandbox_of(given) == Sandbox::read_only || given.environment == Execution::none ||
      given.repository)
    return std::nullopt;
  if (launch::has_far_workspace(settings_, given)) {
    if (task.attempts == 1 && isolation_ != Isolation::always) return std::nullopt;
    throw Failure(
        ErrorCode::unsupported,
        fmt::format("{} needs a worktree, and the launcher `{}` has its workspace elsewhere",
                    task.attempts > 1 ? "`attempts`" : "--worktree", *given.launcher));
  }
  std::error_code gone;
  return fs::canonical(given.cwd.value_or("."), gone);
}

void Workplaces::add(const Task& task) {
  const auto path = written_folder(task);
  if (!path) return;
  const auto [entry, is_new] = folders_.try_emplace(*path);
  auto& folder = entry->second;
  if (is_new) folder.checkout = worktrees::checkout_of(*path);
  folder.writers += task.attempts;
  if (task.attempts == 1 && isolation_ != Isolation::always) return;
  if (isolation_ == Isolation::never)
    refuse("`attempts` that may write need worktrees, which --no-worktree rules out");
  if (!folder.checkout) {
    refuse(fmt::format("{} needs a git checkout, and {} is in none",
                       task.attempts > 1 ? "`attempts`" : "--worktree", path->string()));
  }
  folder.needs_worktrees = true;
}

void Workplaces::settle(std::size_t concurrency) {
  struct Checkout {
    std::set<fs::path> folders;
    std::size_t writers = 0;
    bool needs_worktrees = false;
  };
  std::map<fs::path, Checkout> checkouts;
  for (const auto& [path, folder] : folders_) {
    if (!folder.checkout || isolation_ == Isolation::never) continue;
    auto& checkout = checkouts[*folder.checkout];
    checkout.folders.insert(path);
    checkout.writers += folder.writers;
    checkout.needs_worktrees |= folder.needs_worktrees;
  }
  for (const auto& [root, checkout] : checkouts) {
    const bool is_shared = concurrency > 1 && checkout.writers > 1;
    if (is_shared || checkout.needs_worktrees) isolate(root, checkout.folders, is_shared);
  }
  if (concurrency > 1) watch_shared_folders();
}

void Workplaces::isolate(const fs::path& checkout, const std::set<fs::path>& folders,
                         bool is_shared) {
  auto ignored = attempt([&] { return worktrees_.prepare(checkout, folders); });
  if (!ignored.ok()) {
    refuse(fmt::format(
        "cannot make worktrees of {}: {}\nWith --no-worktree, tasks edit it side by side",
        checkout.string(), ignored.error().message));
  }
  for (const auto& path : folders) {
    auto& folder = folders_.at(path);
    if (!ignored.value().contains(path)) {
      folder.isolates = is_shared || isolation_ == Isolation::always;
    } else if (folder.needs_worktrees) {
      refuse(fmt::format("git ignores {}, so no worktree has it", path.string()));
    }
  }
}

/// A folder follows those above it in the map, and shares the watch of the outermost.
void Workplaces::watch_shared_folders() {
  for (auto outer = folders_.begin(); outer != folders_.end();) {
    std::size_t writers = 0;
    auto end = outer;
    for (; end != folders_.end() && io::is_within(end->first, outer->first); ++end)
      writers += end->second.isolates ? 0 : end->second.writers;
    if (outer->second.isolates || writers < 2) {
      ++outer;
      continue;
    }
    overlaps_.push_back(std::make_unique<Overlaps>(outer->first));
    for (; outer != end; ++outer) outer->second.overlaps = overlaps_.back().get();
  }
}

Workplace Workplaces::enter(const Task& task, const std::string& label, const std::string& session,
                            const fs::path& cut_off_in) {
  Workplace place{task.settings};
  if (!place.settings.repository) place.settings.repository = settings_.session.repository;
  const auto path = written_folder(task);
  const auto found = path ? folders_.find(*path) : folders_.end();
  if (found == folders_.end()) return place;
  const auto& folder = found->second;
  const bool had_one = worktrees_.has(label, session);
  const bool gets_one = task.attempts > 1 || (folder.isolates && cut_off_in != found->first);
  if (!folder.checkout || !(had_one || gets_one)) {
    place.overlaps = folder.overlaps;
    return place;
  }
  const auto& worktree = place.worktree.emplace(worktrees_.open(*folder.checkout, label, session));
  place.in_checkout.cwd = found->first;
  place.settings.cwd = worktree.place(found->first);
  if (auto roots = layered(settings_.session, task.settings).writable_roots) {
    place.in_checkout.writable_roots = roots;
    for (auto& root : *roots) root = worktree.place(fs::weakly_canonical(root));
    place.settings.writable_roots = std::move(roots);
  }
  return place;
}

}  // namespace drover::batch
