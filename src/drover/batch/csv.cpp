#include <drover/batch/csv.hpp>
#include <drover/batch/task.hpp>
#include <drover/messages/error.hpp>
#include <drover/messages/text.hpp>

#include <fmt/core.h>

#include <algorithm>

namespace drover::batch {
namespace {

/// For a file of one column, whose commas are all text.
constexpr char no_separator = '\x1f';

/// The separator that makes `line` a header, if any does. Behind a possible header, it
/// takes more than the word "prompt" between two commas: that may be a task.
std::optional<char> header_separator(std::string_view line, bool behind_header) {
  for (const char separator : {no_separator, ',', ';', '\t', '|'}) {
    bool found = false;
    CsvParser parser(separator, 1, line.size() + 1, [&](std::size_t, const auto& cells) {
      found = std::ranges::any_of(cells, [](const auto& cell) {
        const auto name = lowercase(trim(cell));
        return name == "prompt" || name == "prompts";
      });
      found &= !behind_header || cells.size() == 1 || std::ranges::count_if(cells, is_task_key) > 1;
    });
    attempt([&] { return parser.feed(line), parser.finish(), Done{}; });
    if (found) return separator;
  }
  return std::nullopt;
}

}  // namespace

CsvParser::CsvParser(char separator, std::size_t first_line, std::size_t max_row_bytes, Sink sink)
    : separator_(separator),
      line_(first_line),
      row_line_(first_line),
      max_row_bytes_(max_row_bytes),
      sink_(std::move(sink)) {}

void CsvParser::feed(std::string_view bytes) {
  for (const char c : bytes) {
    // Every kind of line end becomes one line feed, also within a cell.
    if (std::exchange(after_carriage_return_, c == '\r') && c == '\n') continue;
    if (++row_bytes_ > max_row_bytes_)
      fail(fmt::format("the row is longer than {} bytes", max_row_bytes_));
    if (c == '\r' || c == '\n') ++line_;
    take(c == '\r' ? '\n' : c);
  }
}

void CsvParser::take(char c) {
  if (state_ == State::quoted) {
    if (c == '"') state_ = State::after_quote;
    if (c != '"') cell_ += c;
  } else if (c == separator_) {
    end_cell();
  } else if (c == '\n') {
    end_row();
  } else if (state_ == State::plain) {
    cell_ += c;
  } else if (c == '"' && state_ != State::closed) {
    if (state_ == State::after_quote) cell_ += c;
    state_ = State::quoted;
  } else if (c == ' ' || c == '\t') {
    if (state_ == State::after_quote) state_ = State::closed;
  } else if (state_ == State::before) {
    cell_ += c;
    state_ = State::plain;
  } else if ((separator_ == '\t' || separator_ == no_separator) &&
             cell_.find_first_of("\"\t\n") == std::string::npos) {
    // Such files are seldom quoted, so this is a text that begins with a quoted word.
    cell_ = fmt::format("\"{}\"{}{}", cell_, state_ == State::closed ? " " : "", c);
    state_ = State::plain;
  } else {
    fail("text follows a closing quote; write a quote within a quoted cell as \"\"");
  }
}

void CsvParser::finish() {
  if (state_ == State::quoted) fail("a quote is never closed");
  if (row_bytes_ > 0) end_row();
}

void CsvParser::end_cell() {
  row_.emplace_back(state_ == State::plain ? trim(cell_) : cell_);
  cell_.clear();
  state_ = State::before;
}

void CsvParser::end_row() {
  end_cell();
  row_bytes_ = 0;
  sink_(std::exchange(row_line_, line_), std::exchange(row_, {}));
}

void CsvParser::fail(std::string_view reason) const {
  throw Failure(ErrorCode::invalid_input, fmt::format("line {}: {}", row_line_, reason));
}

CsvLayout find_csv_header(std::string_view start) {
  std::optional<CsvLayout> header;
  CsvLayout here;
  while (here.offset < start.size()) {
    const auto end = std::min(start.find_first_of("\r\n", here.offset), start.size());
    const auto line = start.substr(here.offset, end - here.offset);
    const auto separator = header_separator(line, header.has_value());
    if (separator) header = {here.offset, here.line, *separator};
    // A lone "Prompts" may be a title, so the next line with any text has the last word.
    const auto bare = lowercase(line.substr(0, line.find_last_not_of(",;|\t ") + 1));
    if (header && !bare.empty() && bare != "prompts" && bare != "prompt") break;
    here.offset = end + (start.substr(end).starts_with("\r\n") ? 2 : 1);
    ++here.line;
  }
  if (header) return *header;
  throw Failure(ErrorCode::invalid_input,
                "line 1: this is neither JSON Lines nor CSV with a `prompt` or `prompts` column");
}

}  // namespace drover::batch
