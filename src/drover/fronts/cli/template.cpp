#include <drover/fronts/cli/commands.hpp>
#include <drover/fronts/cli/terminal.hpp>
#include <drover/io/archive.hpp>
#include <drover/io/shell_word.hpp>
#include <drover/io/url.hpp>
#include <drover/messages/text.hpp>

#include <fcntl.h>
#include <fmt/format.h>
#include <template_script.hpp>

namespace drover::cli {
namespace {

constexpr std::size_t sha512_digits = 128;

std::string sha512_of(const TemplateOptions& options) {
  if (options.drover_file.empty()) {
    auto digits = lowercase(options.drover_sha512);
    if (digits.size() == sha512_digits &&
        digits.find_first_not_of("0123456789abcdef") == std::string::npos)
      return digits;
    throw Failure(ErrorCode::invalid_input,
                  "give --drover-file FILE, or --drover-sha512 with 128 hexadecimal digits");
  }
  if (!std::filesystem::is_regular_file(options.drover_file)) {
    throw Failure(ErrorCode::invalid_input,
                  fmt::format("--drover-file: {} is not a file", options.drover_file));
  }
  return io::hex_sha512(io::File(options.drover_file, O_RDONLY));
}

std::string url_word(const std::string& url, std::string_view flag) {
  io::parse_url(url, flag);
  return io::shell_word(url);
}

}  // namespace

int print_template(const TemplateOptions& options) {
  print(
      fmt::format("#!/bin/sh\n"
                  "# Installs Drover and its pinned Codex, unless they are there, and prints "
                  "Drover's path.\n"
                  "drover_url={}\ndrover_sha512={}\ncodex_url={}\n\n{}",
                  url_word(options.drover_url, "--drover-url"), sha512_of(options),
                  url_word(options.codex_url, "--codex-url"),
                  template_script.substr(template_script.find('\n') + 1)));
  return exit_ok;
}

}  // namespace drover::cli
