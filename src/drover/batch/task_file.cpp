#include <drover/batch/csv.hpp>
#include <drover/batch/task.hpp>
#include <drover/batch/task_file.hpp>
#include <drover/messages/error.hpp>
#include <drover/messages/line_framer.hpp>
#include <drover/messages/settings_json.hpp>
#include <drover/messages/text.hpp>

#include <fmt/format.h>

#include <algorithm>

namespace drover::batch {
namespace {

constexpr std::size_t chunk_bytes = 256U << 10U;
constexpr std::size_t max_mistakes = 10;
constexpr std::string_view not_utf8 = "the text is not UTF-8; save the file as UTF-8";

class TaskReader {
 public:
  TaskReader(const io::File& input, const TaskSink& sink) : input_(input), sink_(sink) {}

  void read() {
    const auto first = input_.read(chunk_bytes);
    const auto start = without_bom(first);
    const auto stopped = attempt([&] {
      if (start.contains('\0')) refuse(fmt::format("line 1: {}", not_utf8));
      const auto text = trim(start);
      if (text.starts_with('[') && trim(text.substr(1)).starts_with('{')) {
        refuse("line 1: this is a JSON array; write one task on each line (jq -c '.[]' does)");
      }
      text.empty() || text.starts_with('{') ? read_json_lines(start) : read_csv(start);
      return Done{};
    });
    if (!stopped.ok()) mistakes_.push_back(stopped.error().message);
    if (!mistakes_.empty()) refuse(fmt::format("{}", fmt::join(mistakes_, "\n")));
  }

 private:
  template <class Feed>
  void feed_all(std::string_view start, const Feed& feed) {
    feed(start);
    for (auto chunk = input_.read(chunk_bytes); !chunk.empty(); chunk = input_.read(chunk_bytes))
      feed(chunk);
  }

  void read_json_lines(std::string_view start) {
    LineFramer framer(max_task_bytes);
    std::size_t line = 0;
    const auto on_line = [&](LineFramer::Piece piece, std::string_view text) {
      ++line;
      if (piece != LineFramer::Piece::line) {
        refuse(fmt::format("line {}: the task is longer than {} bytes", line, max_task_bytes));
      }
      // Files that were joined have a byte-order mark at each seam.
      text = trim(without_bom(text));
      if (!text.empty()) check(line, [&] { sink_(line, text); });
    };
    feed_all(start, [&](std::string_view bytes) { framer.feed(bytes, on_line); });
    framer.feed("\n", on_line);
  }

  void read_csv(std::string_view start) {
    const auto layout = find_csv_header(start);
    CsvParser parser(
        layout.separator, layout.line, max_task_bytes,
        [&](std::size_t line, const std::vector<std::string>& cells) {
          if (std::ranges::all_of(cells, &std::string::empty)) return;
          check(line, [&] { columns_.empty() ? read_header(cells) : read_row(line, cells); });
        });
    feed_all(start.substr(layout.offset), [&](std::string_view bytes) { parser.feed(bytes); });
    parser.finish();
  }

  void read_header(const std::vector<std::string>& cells) {
    std::ranges::transform(cells, std::back_inserter(columns_), plain_key);
    for (const auto& name : columns_) {
      if (!name.empty() && std::ranges::count(columns_, name) > 1) {
        refuse(fmt::format("two columns are named `{}`", name));
      }
    }
  }

  void read_row(std::size_t line, const std::vector<std::string>& cells) {
    // Files that were joined repeat their header.
    if (std::ranges::equal(cells, columns_, {}, plain_key)) return;
    if (cells.size() > columns_.size() && may_have_shifted(cells)) {
      refuse(
          "the row has more cells than the header; put text that holds the separator in double "
          "quotes");
    }
    JsonWriter task;
    for (std::size_t i = 0; i < cells.size(); ++i) {
      // Data frames are saved with their row numbers in front.
      const bool is_index = i == 0 && columns_[0].empty() &&
                            cells[0].find_first_not_of("0123456789") == std::string::npos;
      if (cells[i].empty() || is_index) continue;
      if (!is_utf8(cells[i])) refuse(not_utf8);
      if (i >= columns_.size() || columns_[i].empty()) {
        refuse(
            fmt::format("cell {} has no column name above it; put text that holds the separator "
                        "in double quotes",
                        i + 1));
      }
      const bool typed = columns_[i].starts_with("config.");
      task.add(columns_[i], typed ? serialize_json(parse_value(cells[i])) : json_string(cells[i]));
    }
    sink_(line, task.done().text);
  }

  /// Whether the cell behind the prompt could be a part of it.
  bool may_have_shifted(const std::vector<std::string>& cells) const {
    for (std::size_t i = 1; i < columns_.size(); ++i) {
      if (columns_[i - 1].starts_with("prompt") && !cells[i].empty()) return true;
    }
    return false;
  }

  template <class Work>
  void check(std::size_t line, const Work& work) {
    try {
      work();
    } catch (const Failure& failure) {
      if (mistakes_.size() == max_mistakes)
        refuse(fmt::format("line {}: and more from here on", line));
      mistakes_.push_back(fmt::format("line {}: {}", line, failure.what()));
    }
  }

  const io::File& input_;
  const TaskSink& sink_;
  std::vector<std::string> columns_;
  std::vector<std::string> mistakes_;
};

}  // namespace

void read_task_file(const io::File& input, const TaskSink& sink) { TaskReader(input, sink).read(); }

}  // namespace drover::batch
