#include <drover/io/process.hpp>
#include <drover/launch/choices.hpp>
#include <drover/launch/environment.hpp>
#include <drover/launch/workspace.hpp>
#include <drover/messages/text.hpp>
#include <drover/worktrees/record.hpp>
#include <drover/worktrees/snapshot.hpp>
#include <drover/worktrees/worktrees.hpp>

#include <fcntl.h>
#include <fmt/core.h>

#include <mutex>

namespace drover::worktrees {
namespace {

using Field = Record::Field;

constexpr std::size_t max_label_length = 40;

std::string read_whole(const fs::path& file) {
  return read_file(file, std::numeric_limits<std::size_t>::max());
}

/// Fit for a folder and for a branch.
std::string name_for(std::string_view label, std::string_view key) {
  std::string name;
  for (const char c : label.substr(0, max_label_length)) {
    if (c > 0 && (std::isalnum(c) != 0 || c == '_')) {
      name += c;
    } else if (!name.empty() && !name.ends_with('-')) {
      name += '-';
    }
  }
  if (!name.empty() && !name.ends_with('-')) name += '-';
  return name + digest(fmt::format("{} {}{}", label.size(), label, key)).substr(0, 12);
}

Record locked(const fs::path& place) {
  auto record = Record::lock(place);
  if (record) return std::move(*record);
  throw Failure(ErrorCode::session_busy,
                fmt::format("the worktree {} is in use", place.filename().string()));
}

void remove_all_of(const Record& record) {
  record.remove_folder();
  record.remove_branch();
  record.forget();
}

/// Those of `paths` that are there, and that the index does not stand for.
Words outside_git(const Git& git, const Listing& now, Words paths, const Changes& changes) {
  std::set<std::string> held;
  for (const auto& file : changes.files) held.insert(file.path);
  std::erase_if(paths, [&](const auto& path) { return !now.has(path) || held.contains(path); });
  if (paths.empty()) return paths;
  for (const auto& entry : split(git.run({"ls-files", "-z", "-t"}))) {
    if (entry.starts_with('H')) held.insert(entry.substr(2));
  }
  std::erase_if(paths, [&](const auto& path) { return held.contains(path); });
  return paths;
}

void add_diff(const Git& git, const fs::path& scratch, Changes& changes) {
  const auto diff = [&](Words options) {
    options.insert(options.begin(), {"diff-tree", "-r", "--no-renames"});
    options.insert(options.end(), {changes.base, changes.commit});
    return git.with_setting("core.bigFileThreshold=8m")
        .with_setting("core.quotePath=false")
        .run(options);
  };
  changes.files = parse_diff(diff({"-z", "--raw", "--numstat"}));
  diff({"--patch", "--output=" + scratch.string()});
  changes.patch = io::File(scratch, O_RDONLY).read(max_patch_bytes + 1);
  fs::remove(scratch);
  changes.truncated = changes.patch.size() > max_patch_bytes;
  // At a line's end, so that no part of a key is left where redaction cannot know it.
  if (changes.truncated) changes.patch.resize(changes.patch.rfind('\n', max_patch_bytes - 1) + 1);
}

}  // namespace

std::optional<fs::path> checkout_of(const fs::path& folder) {
  for (auto step = folder;; step = step.parent_path()) {
    // Codex's sandbox puts empty `.git` folders into writable ones.
    std::error_code unreadable;
    if (fs::exists(step / ".git/HEAD", unreadable) ||
        (fs::is_regular_file(step / ".git", unreadable) && !fs::is_empty(step / ".git")))
      return step;
    if (!step.has_relative_path()) return std::nullopt;
  }
}

struct Worktrees::Source {
  Record scratch;  ///< With no folder, so that a clean-up removes it once nobody has it.
  std::unique_ptr<Snapshot> snapshot{};
  /// Worktrees that were left exactly as they were made. Renaming one costs far less than a new
  /// one.
  std::vector<Record> spares{};
};

struct Worktrees::State {
  Options options;
  fs::path records;
  Secrets secrets;
  std::mutex mutex{};
  std::map<fs::path, Source> sources{};

  std::optional<Record> take_spare(Source& source) {
    const std::lock_guard lock(mutex);
    if (source.spares.empty()) return std::nullopt;
    std::optional spare(std::move(source.spares.back()));
    source.spares.pop_back();
    return spare;
  }

  void describe(const Record& record, const Snapshot& snapshot) const {
    const auto folder = options.folder / record.name();
    if (fs::exists(folder) || fs::exists(snapshot.common_dir() / "refs/heads" / record.branch()))
      throw Failure(ErrorCode::conflict, fmt::format("{} or its branch exists", folder.string()));
    record.set(Field::checkout, snapshot.checkout());
    record.set(Field::common_dir, snapshot.common_dir());
    record.set(Field::base, snapshot.commit());
    record.set(Field::folder, folder);
  }

  /// Makes the folder, as `commit` has it.
  void build(const Record& record, Source& source, const std::string& commit) {
    const auto& snapshot = *source.snapshot;
    const auto spare = commit == snapshot.commit() ? take_spare(source) : std::nullopt;
    std::string listing;
    if (spare) {
      listing = read_whole(spare->first_listing());
      fs::rename(spare->folder(), record.folder());
      fs::rename(spare->index(), record.index());
      remove_all_of(*spare);
    } else {
      fs::create_directories(record.folder());
      snapshot.copy_to(record.folder(), record.index(), commit);
      const auto files = record.list();
      files.outwait();
      listing = files.text();
    }
    record.move_branch(commit);
    record.link();
    record.set(Field::settled, digest(listing));
    io::replace_file(record.first_listing(), listing);
  }
};

struct Worktree::State {
  Worktrees::State& owner;
  Worktrees::Source& source;
  const Snapshot& snapshot;
  Record record;
  // What the last commit found.
  bool holds_work = true;
  bool is_on_branch = false;
  bool is_as_made = false;
};

Worktree::Worktree(std::unique_ptr<State> state) : state_(std::move(state)) {}
Worktree::Worktree(Worktree&& other) noexcept = default;
Worktree& Worktree::operator=(Worktree&& other) noexcept = default;
Worktree::~Worktree() = default;

fs::path Worktree::folder() const { return state_->record.folder(); }
std::string Worktree::branch() const { return state_->record.branch(); }

fs::path Worktree::place(const fs::path& path) const {
  const auto& checkout = state_->snapshot.checkout();
  if (!io::is_within(path, checkout)) return path;
  auto placed = path == checkout ? folder() : folder() / path.lexically_relative(checkout);
  // Git has no empty folders.
  if (fs::is_directory(path)) fs::create_directories(placed);
  return placed;
}

Changes Worktree::commit(const std::string& message) {
  const auto& record = state_->record;
  const auto& snapshot = state_->snapshot;
  state_->holds_work = true;
  state_->is_on_branch = state_->is_as_made = false;
  if (!fs::is_directory(fs::symlink_status(folder())))
    throw Failure(ErrorCode::not_found, fmt::format("the worktree {} is gone", folder().string()));
  Changes changes{.base = record.get(Field::base)};
  const auto tip = changes.commit = record.tip().value_or(changes.base);
  const auto now = record.list();
  const auto first = read_whole(record.first_listing());
  if (tip == changes.base && now.text() == first) {
    state_->holds_work = false;
    state_->is_as_made = !first.empty() && changes.base == snapshot.commit();
    return changes;
  }

  const auto before = Listing::from_text(first);
  if (record.get(Field::sealed).empty()) {
    fs::remove(record.file("index.lock"));
    changes.commit = snapshot.commit_files(
        folder(), record.index(), tip, to_utf8(message),
        [&](const std::string& path) { return tip == changes.base && now.agrees(before, path); });
    record.move_branch(changes.commit);
  }
  record.link();
  const auto git = snapshot.sealed().on(folder(), record.index());
  if (changes.commit != changes.base) add_diff(git, record.file("patch"), changes);
  state_->owner.secrets.redact(changes.patch);
  changes.uncommitted = outside_git(git, now, now.changed_since(before), changes);
  state_->holds_work = !changes.empty();
  state_->is_on_branch = changes.uncommitted.empty();
  now.outwait();
  if (state_->is_on_branch) record.set(Field::settled, digest(now.text()));
  return changes;
}

void Worktree::seal() { state_->record.set(Field::sealed, "yes"); }

bool Worktree::close() {
  const auto state = std::move(state_);
  const auto& record = state->record;
  const bool is_sealed = !record.get(Field::sealed).empty();
  if (state->holds_work) {
    if (is_sealed && state->is_on_branch) {
      record.link();
      record.set(Field::settled, digest(record.list().text()));
    }
    return true;
  }
  if (state->is_as_made &&
      (!is_sealed || record.list().text() == read_whole(record.first_listing()))) {
    record.set(Field::spare, "yes");
    const std::lock_guard lock(state->owner.mutex);
    state->source.spares.push_back(std::move(state->record));
  } else {
    remove_all_of(record);
  }
  return false;
}

Worktrees::Worktrees(const Settings& settings, Options options) {
  const auto environment = io::current_environment();
  const auto placed = launch::with_folders(settings, environment);
  if (options.folder.empty()) options.folder = launch::default_worktree_dir(environment);
  if (!options.folder.empty())
    options.folder = fs::weakly_canonical(fs::absolute(options.folder) / ".");
  if (!options.folder.has_filename()) options.folder = options.folder.parent_path();
  options.left_out.merge(launch::private_paths(placed, environment));
  options.left_out.insert({placed.state_dir, placed.data_dir});
  state_ = std::make_unique<State>();
  state_->options = std::move(options);
  state_->records = launch::worktree_records(placed);
  state_->secrets = launch::find_secrets(placed, environment);
}

Worktrees::~Worktrees() {
  for (const auto& entry : state_->sources) {
    // What cannot be removed now is left for `clean`.
    for (const auto& spare : entry.second.spares)
      attempt([&] { return remove_all_of(spare), Done{}; });
    attempt([&] { return entry.second.scratch.forget(), Done{}; });
  }
}

Worktrees::Source& Worktrees::source(const fs::path& checkout) {
  const std::lock_guard lock(state_->mutex);
  if (const auto known = state_->sources.find(checkout); known != state_->sources.end())
    return known->second;
  auto& options = state_->options;
  if (options.folder.empty())
    throw Failure(ErrorCode::invalid_input, "set HOME, or name a folder for worktrees");
  if (io::is_within(options.folder, state_->records.parent_path())) {
    throw Failure(ErrorCode::invalid_input,
                  "worktrees cannot lie in the state folder, which is hidden from commands");
  }
  io::make_private_dir(options.folder);
  // The folder may lie in a checkout, as in a home folder that is one.
  if (const auto hint = options.folder / ".gitignore";
      io::is_within(options.folder, checkout) && fs::is_empty(options.folder))
    io::replace_file(hint, "*\n", 0644);
  auto left_out = options.left_out;
  left_out.insert(options.folder);
  std::erase_if(left_out,
                [&](const auto& x) { return x == checkout || !io::is_within(x, checkout); });

  io::make_private_dir(state_->records.parent_path());
  Source made{locked(state_->records / ("snapshot." + random_name()))};
  try {
    made.snapshot =
        std::make_unique<Snapshot>(checkout, made.scratch.file({}), left_out, options.ignored);
  } catch (...) {
    made.scratch.forget();
    throw;
  }
  return state_->sources.emplace(checkout, std::move(made)).first->second;
}

std::set<fs::path> Worktrees::prepare(const fs::path& checkout, const std::set<fs::path>& folders) {
  return source(checkout).snapshot->ignored_among(folders);
}

bool Worktrees::has(std::string_view label, std::string_view key) const {
  return !Record::read(state_->records / name_for(label, key), Field::folder).empty();
}

Worktree Worktrees::open(const fs::path& checkout, std::string_view label, std::string_view key) {
  auto& from = source(checkout);
  const auto& snapshot = *from.snapshot;
  auto record = locked(state_->records / name_for(label, key));
  if (record.folder().empty()) {
    state_->describe(record, snapshot);
    state_->build(record, from, snapshot.commit());
  } else if (record.get(Field::checkout) != checkout) {
    throw Failure(ErrorCode::conflict,
                  fmt::format("{} is a worktree of {}", record.folder().string(),
                              record.get(Field::checkout)));
  } else if (!record.is_whole()) {
    record.remove_folder();
    state_->build(record, from, record.tip().value_or(record.get(Field::base)));
  }
  record.set(Field::spare, {});
  return Worktree(std::make_unique<Worktree::State>(
      Worktree::State{*state_, from, snapshot, std::move(record)}));
}

}  // namespace drover::worktrees
