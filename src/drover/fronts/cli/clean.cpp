#include <drover/fronts/cli/commands.hpp>
#include <drover/fronts/cli/terminal.hpp>
#include <drover/worktrees/worktrees.hpp>

#include <fmt/core.h>

namespace drover::cli {
namespace {

using Outcome = worktrees::Cleaned::Outcome;

std::string describe(const worktrees::Cleaned& cleaned) {
  const auto folder = cleaned.folder.string();
  switch (cleaned.outcome) {
    case Outcome::removed:
      return fmt::format("removed {}", cleaned.branch);
    case Outcome::branch_kept:
      return fmt::format("kept the branch {}: it is not merged (see --branches), or is checked out",
                         cleaned.branch);
    case Outcome::uncommitted:
      return fmt::format("kept {}: it may hold files that its branch lacks (see --force)", folder);
    case Outcome::in_use:
      return fmt::format("kept {}: it is in use", folder);
    case Outcome::failed:
      break;
  }
  return fmt::format("could not remove {}: {}", folder, cleaned.error);
}

}  // namespace

int clean_worktrees(const CommonOptions& common, const CleanOptions& options) {
  const Setup setup(common);
  worktrees::Cleaning cleaning{.force = options.force, .branches = options.branches};
  if (!options.all) {
    const auto folder = std::filesystem::canonical(setup.settings().session.cwd.value_or("."));
    cleaning.checkout = worktrees::checkout_of(folder);
    if (!cleaning.checkout) {
      throw Failure(ErrorCode::invalid_input,
                    fmt::format("{} is in no git checkout; give --cwd or --all", folder.string()));
    }
  }
  const auto all = worktrees::clean(setup.settings(), cleaning);
  if (all.empty()) report("There are no worktrees to remove.");
  int status = exit_ok;
  for (const auto& cleaned : all) {
    print(printable(describe(cleaned)) + '\n');
    if (cleaned.outcome == Outcome::failed) status = exit_failed;
  }
  return status;
}

}  // namespace drover::cli
