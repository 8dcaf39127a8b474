// `drover sessions ...`

#include <drover/fronts/cli/commands.hpp>
#include <drover/fronts/cli/interrupts.hpp>
#include <drover/fronts/cli/terminal.hpp>
#include <drover/messages/text.hpp>

#include <fmt/core.h>

#include <algorithm>

namespace drover::cli {
namespace {

constexpr std::size_t max_import_bytes = 256U << 20U;
constexpr Duration follow_interval{50};

std::string to_the_second(Event::Time time) {
  const auto text = format_time(time);
  return text.substr(0, text.find('.')) + 'Z';
}

}  // namespace

int list_sessions(Engine& engine, const Setup& /*setup*/, const SessionsOptions& options) {
  constexpr std::string_view row = "{:<24} {:<10} {:>5}  {:<20}  {}\n";
  auto text = options.json ? "" : fmt::format(row, "ID", "STATE", "TURNS", "UPDATED", "FOLDER");
  for (auto page = engine.list(); !page.empty(); page = engine.list(page.back().id.value)) {
    for (const auto& session : page) {
      auto folder = JsonView(session.settings.text)["cwd"].text();
      std::ranges::replace(folder, '\n', ' ');
      text += options.json
                  ? to_json(session).text + '\n'
                  : fmt::format(row, session.id.value, state_of(session), session.turn_count,
                                to_the_second(session.updated), printable(folder));
    }
    print(std::exchange(text, {}));
  }
  print(text);
  return exit_ok;
}

int show_session(Engine& engine, const Setup& /*setup*/, const SessionsOptions& options) {
  const auto session = engine.describe(options.session);
  if (options.json) return print(to_json(session).text + '\n'), exit_ok;
  std::string text;
  const auto add = [&](std::string_view label, std::string_view value) {
    text += fmt::format("{:<16}{}\n", label, value);
  };
  add("id", session.id.value);
  add("state", state_of(session));
  if (!session.owner.empty()) add("owner", session.owner);
  add("created", to_the_second(session.created));
  add("updated", to_the_second(session.updated));
  const JsonView settings(session.settings.text);
  for (const auto& [key, value] : settings.members()) add(key, value);
  for (const auto& turn : session.turns) add("turn " + turn.id.value, state_of(turn));
  print(printable(text));
  return exit_ok;
}

int print_events(Engine& engine, const Setup& /*setup*/, const SessionsOptions& options) {
  const Interrupts interrupts([] {});
  for (auto after = options.after; interrupts.status_or(exit_ok) == exit_ok;) {
    const auto events = engine.events(options.session, after);
    if (events.empty() && !options.follow) break;
    if (events.empty()) std::this_thread::sleep_for(follow_interval);
    std::string text;
    for (const auto& event : events) {
      text += event.json + '\n';
      after = event.seq;
    }
    print(text);
  }
  return interrupts.status_or(exit_ok);
}

int cancel_session(Engine& engine, const Setup& /*setup*/, const SessionsOptions& options) {
  engine.cancel(options.session);
  return exit_ok;
}

int fork_session(Engine& engine, const Setup& /*setup*/, const SessionsOptions& options) {
  print(engine.fork(options.session, options.new_session, options.turn) + '\n');
  return exit_ok;
}

int compact_session(Engine& engine, const Setup& setup, const SessionsOptions& options) {
  // Opening would create it.
  engine.describe(options.session);
  auto session = engine.open(options.session, setup.given());
  engine.prepare();
  auto turn = session.compact();
  const Interrupts interrupts([&] { session.cancel(); });
  const auto outcome = turn.get();
  if (outcome.error) report_error(*outcome.error);
  if (outcome.status != TurnStatus::completed) return interrupts.status_or(exit_failed);
  if (outcome.text.empty()) {
    report("compacted; the provider gives no summary", Tone::quiet);
  } else {
    print_answer(outcome.text);
  }
  return exit_ok;
}

int export_session(Engine& engine, const Setup& /*setup*/, const SessionsOptions& options) {
  for (const auto& message : engine.export_history(options.session))
    print(to_json(message).text + '\n');
  return exit_ok;
}

int import_session(Engine& engine, const Setup& setup, const SessionsOptions& options) {
  auto messages = parse_transcript(
      read_file(options.file == "-" ? "/dev/stdin" : options.file, max_import_bytes));
  // As when an export that was piped here has failed.
  if (messages.empty()) throw Failure(ErrorCode::invalid_input, "there are no messages to import");
  print(engine.import_history(options.session, std::move(messages), setup.given()) + '\n');
  return exit_ok;
}

int destroy_session(Engine& engine, const Setup& /*setup*/, const SessionsOptions& options) {
  engine.destroy(options.session);
  return exit_ok;
}

int prune_sessions(Engine& engine, const Setup& /*setup*/, const SessionsOptions& options) {
  const std::chrono::duration<double, std::chrono::days::period> age(options.days);
  report(fmt::format("sessions destroyed: {}", engine.prune(std::chrono::round<Duration>(age))));
  return exit_ok;
}

}  // namespace drover::cli
