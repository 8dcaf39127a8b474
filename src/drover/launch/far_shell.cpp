#include <drover/io/shell_word.hpp>
#include <drover/launch/far_shell.hpp>
#include <drover/messages/error.hpp>
#include <drover/messages/json.hpp>
#include <drover/messages/text.hpp>

#include <fmt/core.h>

#include <ranges>

namespace drover::launch {
namespace {

constexpr std::size_t max_output_bytes = 1U << 30U;

/// The open file is judged, not its name: a command may swap a link in between.
constexpr std::string_view look_function = R"sh(look() {
  if [ -f "$1" ] && [ -r "$1" ]; then
    { printf 'f%s\0' "$(readlink /proc/self/fd/3)"; head -c "$most" <&3; } 3<"$1"
  elif [ -e "$1" ]; then
    kind=o
    [ ! -d "$1" ] || kind=d
    [ ! -f "$1" ] || kind=u
    printf '%s%s\0' $kind "$(readlink -f "$1")"
  fi
  printf %s "$between"
}
)sh";

}  // namespace

std::string far_word(const std::filesystem::path& path) {
  const auto& text = path.native();
  return text.starts_with("~/") ? R"("$HOME")" + io::shell_word(text.substr(1))
                                : io::shell_word(text);
}

FarShell::FarShell(const io::Command& command, std::string launcher, Duration silence,
                   std::stop_token closing)
    : launcher_(std::move(launcher)), silence_(silence), closing_(std::move(closing)) {
  process_ =
      io::local_launcher(loop_)(command, {[this](const std::string& bytes) {
                                            const std::lock_guard lock(mutex_);
                                            output_ += bytes;
                                            if (process_ && output_.size() <= max_output_bytes)
                                              process_->read();
                                            changed_.notify_all();
                                          },
                                          [] {},
                                          [this](io::Exit exit) {
                                            const std::lock_guard lock(mutex_);
                                            exit_ = std::move(exit);
                                            changed_.notify_all();
                                          }});
  process_->read();
}

FarShell::~FarShell() {
  std::unique_lock lock(mutex_);
  process_->close_input();
  if (!lost_) changed_.wait_for(lock, silence_, [this] { return exit_.has_value(); });
  process_.reset();
}

void FarShell::await(std::unique_lock<std::mutex>& lock, const std::function<bool()>& holds,
                     Duration silence) {
  while (!holds()) {
    const auto heard = output_.size();
    changed_.wait_for(lock, closing_, silence, [&] { return exit_ || output_.size() != heard; });
    const bool is_closing = closing_.stop_requested();
    if (!is_closing && output_.size() != heard && output_.size() <= max_output_bytes) continue;
    lost_ = true;
    if (is_closing) throw Failure(ErrorCode::closed, "the engine is closing");
    throw Failure(ErrorCode::process_exited,
                  fmt::format("the launcher `{}` {}", launcher_,
                              exit_                     ? to_utf8(exit_->describe())
                              : output_.size() == heard ? "does not answer"
                                                        : "sends more than 1 GiB"));
  }
}

std::string FarShell::run(std::string_view script, std::string_view input, Duration more_time) {
  const auto name = random_name() + random_name();
  const auto begin = name + "<";
  const auto middle = name + "|";
  const auto end = name + ">";
  std::unique_lock lock(mutex_);
  output_.clear();
  // One compound command, which the shell has read whole by the time that it asks for the input.
  process_->write(
      fmt::format("{{ printf '{0}'; {{ said=$( (set -e; umask 077\n{3}\n) 2>&1 >&4 {4}); }} 4>&1; "
                  "printf '{1}%d %s{2}' $? \"$said\"; }}\n",
                  begin, middle, end, script, input.empty() ? "</dev/null" : ""));
  await(lock, [&] { return output_.contains(begin); }, silence_ + more_time);
  if (!input.empty()) process_->write(std::string(input));
  await(lock, [&] { return output_.ends_with(end); }, silence_ + more_time);

  auto output = std::exchange(output_, {});
  output.erase(output.size() - end.size());
  output.erase(0, output.find(begin) + begin.size());
  const auto at = std::min(output.rfind(middle), output.size());
  const auto outcome = output.substr(std::min(at + middle.size(), output.size()));
  if (!outcome.starts_with("0 ")) {
    io::Exit exit;
    exit.add_errors(outcome.substr(outcome.find(' ') + 1));
    throw Failure(ErrorCode::unsupported, fmt::format("behind the launcher `{}`: {}", launcher_,
                                                      to_utf8(trim(exit.errors))));
  }
  output.erase(at);
  return output;
}

std::vector<Sight> FarShell::look(const std::vector<std::filesystem::path>& paths,
                                  std::size_t max_bytes) {
  const auto between = random_name() + random_name();
  auto script = fmt::format("most={} between={}\n{}", max_bytes, between, look_function);
  for (const auto& path : paths) script += fmt::format("look {}\n", far_word(path));
  const auto output = run(script);
  std::vector<Sight> sights;
  for (const auto part : std::views::split(output, between)) {
    const std::string_view text(part);
    auto& sight = sights.emplace_back();
    const auto end = text.find('\0');
    if (end != std::string_view::npos && end > 0)
      sight = {static_cast<Sight::Kind>(text[0]), text.substr(1, end - 1),
               std::string(text.substr(end + 1))};
  }
  sights.resize(paths.size());
  return sights;
}

}  // namespace drover::launch
