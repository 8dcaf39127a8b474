#pragma once

#include <drover/messages/error.hpp>

#include <string>
#include <string_view>

namespace drover::cli {

bool stderr_is_terminal();

/// `text` with the characters that a terminal would obey made visible. Tabs and line feeds stay.
std::string printable(std::string_view text);

/// Writes and flushes. Throws `storage_error` if stdout is closed or full.
void print(std::string_view text);

/// Prints a model's text as a whole line: unchanged, unless stdout is a terminal.
void print_answer(std::string text);

enum class Tone : unsigned char { plain, quiet, error };

/// Writes a line on stderr, above the status line if there is one. Any thread may call it.
void report(std::string_view message, Tone tone = Tone::plain);

void report_error(const Error& error);

/// Draws, redraws or (when empty) clears the last line of a terminal's stderr.
void show_status(std::string status);

}  // namespace drover::cli
