#include <drover/batch/results_file.hpp>
#include <drover/io/database.hpp>
#include <drover/messages/error.hpp>
#include <drover/messages/json.hpp>
#include <drover/messages/text.hpp>

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>
#include <unistd.h>

#include <fstream>
#include <functional>

namespace drover::batch {
namespace {

namespace fs = std::filesystem;
using Visit = std::function<void(const JsonView&)>;

constexpr int append_flags = O_WRONLY | O_CREAT | O_APPEND;
constexpr std::string_view line_start = R"({"id":")";

io::File open_locked(const fs::path& path) {
  io::File file(path, append_flags, 0666);
  // Another batch may have put a new file in its place just before the lock was taken.
  if (flock(file.get(), LOCK_EX | LOCK_NB) != 0 || file.path() != fs::canonical(path)) {
    throw Failure(ErrorCode::invalid_input,
                  fmt::format("another batch is writing {}", path.string()));
  }
  return file;
}

[[noreturn]] void refuse_file(const fs::path& path, std::string_view reason) {
  throw Failure(ErrorCode::invalid_input,
                fmt::format("{}, {}, so the file is left as it is; choose another --out",
                            path.string(), reason));
}

/// Skips a last line that a crash has torn.
void read_results(const fs::path& path,
                  const std::function<void(std::size_t, const JsonView&)>& visit) {
  std::ifstream in(path, std::ios::binary);
  if (!in) io::throw_errno(path);
  std::size_t number = 0;
  for (std::string read; std::getline(in, read);) {
    ++number;
    const auto line = trim(without_bom(read));
    if (line.empty()) continue;
    const JsonView result(line);
    if (result["hash"].is_string() && result["status"].is_string()) {
      visit(number, result);
    } else if (!in.eof() || !result.members().empty() ||
               (!line.starts_with(line_start) && !line_start.starts_with(line))) {
      refuse_file(path, fmt::format("line {}: this is not a result of `drover batch`", number));
    }
  }
  if (in.bad()) io::throw_errno(path);
}

/// Replaces the file by one with the last line of each id, which `visit` sees first. A try that a
/// spent budget kept from the model does not replace one at the same task that was paid for.
io::File rewritten(const fs::path& path, const Visit& visit) {
  io::Database last("");
  last.connection().exec(
      "PRAGMA journal_mode = OFF; BEGIN; CREATE TABLE lines (id TEXT PRIMARY KEY, number, paid)");
  read_results(path, [&](std::size_t number, const JsonView& result) {
    const auto id = result["id"].text();
    const auto hash = result["hash"].text();
    const bool is_paid = result["usage"].is_object() || result["branch"].is_string();
    if (!is_paid && result["error"]["code"].text() == name_of(ErrorCode::budget_exceeded) &&
        last.integer("SELECT count(*) FROM lines WHERE id = ? AND paid = ?", id, hash) > 0)
      return;
    last.run("INSERT OR REPLACE INTO lines VALUES (?, ?, ?)", id, number,
             is_paid ? hash : std::string());
  });

  const io::TempDir stage(path.parent_path(), ".drover-");
  auto next = open_locked(stage.path() / "results");
  read_results(path, [&](std::size_t number, const JsonView& result) {
    if (last.integer("SELECT number = ? FROM lines WHERE id = ?", number, result["id"].text()) == 0)
      return;
    visit(result);
    next.write(std::string(result.raw()) + '\n');
  });
  fs::permissions(next.path(), fs::status(path).permissions());
  if (fsync(next.get()) != 0) io::throw_errno(path);
  fs::rename(next.path(), path);
  return next;
}

}  // namespace

ResultsFile::ResultsFile() : file_(dup(STDOUT_FILENO)) {}

ResultsFile::ResultsFile(const fs::path& path, TaskQueue& queue, const IsDone& is_done) {
  const bool is_stream = fs::exists(path) && !fs::is_regular_file(path);
  file_ = is_stream ? io::File(path, append_flags) : open_locked(path);
  if (is_stream || fs::file_size(path) == 0) return;
  file_ = rewritten(file_.path(), [&](const JsonView& result) {
    const auto id = result["id"].text();
    const auto hash = result["hash"].text();
    const bool completed = result["status"].text() == "completed";
    const auto next_hash = queue.hash_of(id);
    if (completed && hash == next_hash && (!is_done || is_done(result)) && queue.skip(id, hash))
      return;
    has_old_lines_ |= !next_hash.empty();
    if (completed && next_hash.starts_with(offline_mark) && !hash.starts_with(offline_mark)) {
      refuse_file(path,
                  fmt::format("task `{}`: --offline would replace a real model's answer", id));
    }
  });
}

void ResultsFile::add(std::string_view line) const {
  const auto end = lseek(file_.get(), 0, SEEK_END);
  try {
    file_.write(std::string(line) + '\n');
  } catch (const fs::filesystem_error&) {
    // A disk that is full now may take the next line, which must not follow half of this one.
    if (end >= 0) std::ignore = ftruncate(file_.get(), end);
    throw;
  }
}

void ResultsFile::tidy() {
  if (std::exchange(has_old_lines_, false)) file_ = rewritten(file_.path(), [](const JsonView&) {});
}

}  // namespace drover::batch
