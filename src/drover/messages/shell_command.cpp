#include <drover/messages/error.hpp>
#include <drover/messages/shell_command.hpp>
#include <drover/messages/text.hpp>

#include <fmt/core.h>

namespace drover {

void check_shell_command(const ShellCommand& command) {
  const auto refuse = [](const std::string& why) { throw Failure(ErrorCode::invalid_input, why); };
  if (trim(command.script).empty()) refuse("the command is empty");
  if (command.script.contains('\0')) refuse("the command has a null character");
  if (command.script.size() > max_script_bytes)
    refuse(fmt::format("the command is longer than {} bytes", max_script_bytes));
  if (command.deadline <= Duration::zero() || command.deadline > std::chrono::days(7))
    refuse("the command's deadline must be above zero, and a week at most");
}

}  // namespace drover
