#include <drover/io/process.hpp>
#include <drover/launch/environment.hpp>
#include <drover/messages/text.hpp>
#include <drover/worktrees/record.hpp>
#include <drover/worktrees/worktrees.hpp>

namespace drover::worktrees {
namespace {

using Field = Record::Field;
using Outcome = Cleaned::Outcome;

bool is_merged(const Record& record, const std::string& tip) {
  const fs::path checkout = record.get(Field::checkout);
  // It fails where the checkout is gone, or has no commit yet.
  auto merged = attempt([&] {
    return Git::in(checkout).ask({"merge-base", "--is-ancestor", tip, "HEAD"}).has_value();
  });
  return merged.ok() && merged.value();
}

bool is_checked_out(const Record& record) {
  const auto all = record.repository().run({"worktree", "list", "--porcelain"});
  return all.contains("\nbranch refs/heads/" + record.branch() + '\n');
}

Outcome clean_one(const Record& record, const Cleaning& cleaning) {
  const auto tip = fs::exists(record.get(Field::common_dir)) ? record.tip() : std::nullopt;
  if (!cleaning.force && record.is_whole() &&
      (!tip || digest(record.list().text()) != record.get(Field::settled)))
    return Outcome::uncommitted;
  record.remove_folder();
  if (tip) {
    const bool may_go =
        *tip == record.get(Field::base) || cleaning.branches || is_merged(record, *tip);
    if (!may_go || is_checked_out(record)) return Outcome::branch_kept;
    record.remove_branch();
  }
  record.forget();
  return Outcome::removed;
}

}  // namespace

std::vector<Cleaned> clean(const Settings& settings, const Cleaning& cleaning) {
  const auto records =
      launch::worktree_records(launch::with_folders(settings, io::current_environment()));
  std::error_code absent;
  const std::set<fs::path> places(fs::directory_iterator(records, absent), {});
  std::vector<Cleaned> all;
  for (const auto& place : places) {
    const fs::path folder = Record::read(place, Field::folder);
    const bool is_meant =
        (!cleaning.checkout || *cleaning.checkout == Record::read(place, Field::checkout)) &&
        (!cleaning.only_spares || !Record::read(place, Field::spare).empty());
    if (!folder.empty() && !is_meant) continue;
    const auto record = Record::lock(place);
    if (record && record->folder().empty()) record->forget();
    if (folder.empty() || (record && record->folder().empty())) continue;
    auto outcome = attempt([&] { return record ? clean_one(*record, cleaning) : Outcome::in_use; });
    all.push_back({Record::branch_of(place), folder,
                   outcome.ok() ? outcome.value() : Outcome::failed,
                   outcome.ok() ? "" : outcome.error().message});
  }
  return all;
}

}  // namespace drover::worktrees
