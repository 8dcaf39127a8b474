#include <drover/io/log.hpp>
#include <drover/messages/json.hpp>

#include <spdlog/async.h>
#include <spdlog/sinks/stdout_sinks.h>

namespace drover::io {
namespace {

using spdlog::details::thread_pool;

constexpr std::size_t max_waiting_lines = 4096;

/// Not registered with spdlog, whose default logger is the embedder's and writes to stdout.
struct Log {
  Log() {
    logger->set_pattern("%n: %v");
    if (const char* level = secure_getenv("DROVER_LOG"))
      logger->set_level(spdlog::level::from_str(level));
  }

  std::shared_ptr<spdlog::logger> logger =
      std::make_shared<spdlog::logger>("drover", std::make_shared<spdlog::sinks::stderr_sink_mt>());
  std::shared_ptr<thread_pool> writer;
};

/// It is never destroyed: its writer may be stuck on a full pipe when the program ends.
Log& the_log() {
  static auto* const instance = new Log;
  return *instance;
}

void write(spdlog::level::level_enum level, std::string_view message, const SessionId& session,
           const TurnId& turn) {
  auto& [logger, writer] = the_log();
  if (!logger->should_log(level)) return;
  if (!writer) return logger->log(level, message);
  JsonWriter out;
  out.add("message", message);
  if (!session.empty()) out.add("session", session.value);
  if (!turn.empty()) out.add("turn", turn.value);
  logger->log(level, out.done().text.substr(1));
}

}  // namespace

void log_debug(std::string_view message, const SessionId& session, const TurnId& turn) {
  write(spdlog::level::debug, message, session, turn);
}
void log_info(std::string_view message, const SessionId& session, const TurnId& turn) {
  write(spdlog::level::info, message, session, turn);
}
void log_error(std::string_view message, const SessionId& session, const TurnId& turn) {
  write(spdlog::level::err, message, session, turn);
}

void log_for_machines() {
  auto& [logger, writer] = the_log();
  const auto level = logger->level();
  writer = std::make_shared<thread_pool>(max_waiting_lines, 1);
  logger = std::make_shared<spdlog::async_logger>("drover", logger->sinks().front(), writer,
                                                  spdlog::async_overflow_policy::overrun_oldest);
  logger->set_pattern(R"({"time":"%Y-%m-%dT%H:%M:%S.%eZ","level":"%l",%v)",
                      spdlog::pattern_time_type::utc);
  logger->set_level(level);
}

void flush_log() {
  const auto& [logger, writer] = the_log();
  if (!writer) return;
  // Once this is taken from the queue, all before it is written.
  logger->flush();
  for (int tries = 0; tries < 500 && writer->queue_size() > 0; ++tries)
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

}  // namespace drover::io
