#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace drover::batch {

/// Cuts CSV into rows as it arrives. It is strict only where a mistake would join rows unnoticed:
/// a quote within an unquoted cell is text, but text behind a closing quote is an error.
class CsvParser {
 public:
  /// Gets each row with the number of the line that it starts on.
  using Sink = std::function<void(std::size_t line, std::vector<std::string> cells)>;

  CsvParser(char separator, std::size_t first_line, std::size_t max_row_bytes, Sink sink);

  /// These throw `invalid_input`, naming the line.
  void feed(std::string_view bytes);
  void finish();

 private:
  enum class State : unsigned char { before, plain, quoted, after_quote, closed };

  void take(char c);
  void end_cell();
  void end_row();
  [[noreturn]] void fail(std::string_view reason) const;

  char separator_;
  std::size_t line_;
  std::size_t row_line_;
  std::size_t max_row_bytes_;
  Sink sink_;
  State state_ = State::before;
  bool after_carriage_return_ = false;
  std::size_t row_bytes_ = 0;
  std::string cell_;
  std::vector<std::string> row_;
};

struct CsvLayout {
  std::size_t offset = 0;  ///< Of the header; a title may stand above it.
  std::size_t line = 1;
  char separator = ',';
};

/// Finds the header, the line with a `prompt` or `prompts` column, in the start of a file.
/// Throws `invalid_input` if there is none.
CsvLayout find_csv_header(std::string_view start);

}  // namespace drover::batch
