#include <drover/batch/results_file.hpp>
#include <drover/messages/error.hpp>
#include <drover/messages/json.hpp>
#include <drover/messages/text.hpp>

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>
#include <unistd.h>

#include <fstream>

namespace drover::batch {
namespace {

namespace fs = std::filesystem;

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

void copy_lines_to_keep(const fs::path& from, const io::File& to, TaskQueue& queue) {
  std::ifstream in(from, std::ios::binary);
  if (!in) io::throw_errno(from);
  std::size_t number = 0;
  for (std::string read; std::getline(in, read);) {
    ++number;
    const auto line = trim(without_bom(read));
    if (line.empty()) continue;
    const JsonView result(line);
    if (!result["hash"].is_string() || !result["status"].is_string()) {
      const bool torn = in.eof() && result.members().empty() &&
                        (line.starts_with(line_start) || line_start.starts_with(line));
      if (torn) return;
      throw Failure(ErrorCode::invalid_input,
                    fmt::format("{}, line {}: this is not a result of `drover batch`, so the file "
                                "is left as it is; choose another --out",
                                from.string(), number));
    }
    const auto id = result["id"].text();
    const bool done =
        result["status"].text() == "completed" && queue.skip(id, result["hash"].text());
    if (done || !queue.contains(id)) to.write(std::string(line) + '\n');
  }
  if (in.bad()) io::throw_errno(from);
}

}  // namespace

io::File open_results(const fs::path& path, TaskQueue& queue) {
  if (fs::exists(path) && !fs::is_regular_file(path)) return {path, append_flags};
  auto current = open_locked(path);
  const auto real = current.path();
  if (fs::file_size(real) == 0) return current;

  const io::TempDir stage(real.parent_path(), ".drover-");
  auto next = open_locked(stage.path() / "results");
  copy_lines_to_keep(real, next, queue);
  fs::permissions(next.path(), fs::status(real).permissions());
  if (fsync(next.get()) != 0) io::throw_errno(path);
  fs::rename(next.path(), real);
  return next;
}

}  // namespace drover::batch
