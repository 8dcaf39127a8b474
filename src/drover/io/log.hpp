#pragma once

#include <string_view>

/// Drover's own diagnostics, on stderr. `DROVER_LOG` names the level; the default is `info`.
namespace drover::io {

void log_debug(std::string_view message);
void log_info(std::string_view message);
void log_error(std::string_view message);

}  // namespace drover::io
