#include <drover/io/log.hpp>

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

namespace drover::io {
namespace {

/// Not registered with spdlog, whose default logger is the embedder's and writes to stdout.
spdlog::logger& logger() {
  static auto instance = [] {
    spdlog::logger created("drover", std::make_shared<spdlog::sinks::stderr_sink_mt>());
    created.set_pattern("%n: %v");
    if (const char* level = secure_getenv("DROVER_LOG")) {
      created.set_level(spdlog::level::from_str(level));
    }
    return created;
  }();
  return instance;
}

}  // namespace

void log_debug(std::string_view message) { logger().debug(message); }
void log_info(std::string_view message) { logger().info(message); }
void log_error(std::string_view message) { logger().error(message); }

}  // namespace drover::io
