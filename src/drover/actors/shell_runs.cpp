#include <drover/actors/shell_runs.hpp>

#include <csignal>

namespace drover {
namespace {

/// A keeper needs far less, unless something that runs as another user holds the pipe.
constexpr Duration keeper_grace = std::chrono::seconds(5);

Error may_still_run() {
  return {ErrorCode::cancel_unconfirmed, "a part of the command may still run"};
}

void keep_end(ShellOutcome& outcome, std::size_t bytes) {
  if (outcome.output.size() <= bytes) return;
  outcome.output.erase(0, outcome.output.size() - bytes);
  outcome.truncated = true;
}

}  // namespace

struct ShellRuns::Run {
  SessionId session;
  const Services& services;
  SharedChoices choices;
  ShellCommand command;
  Promise<ShellOutcome> promise;
  std::chrono::steady_clock::time_point start;
  std::unique_ptr<io::Process> process{};
  bool has_begun = false;  ///< The sandbox is up.
  bool output_closed = false;
  std::optional<io::Exit> exit{};
  PieceRedactor redactor{};
  ShellOutcome outcome{};
  Timer deadline{};
  std::vector<io::Job> awaiting{};
};

void ShellRuns::start(const SessionHandle& session, ShellCommand command,
                      Promise<ShellOutcome> promise) {
  const auto run = runs_[session->id].emplace_back(
      std::make_shared<Run>(Run{session->id, session->services, session->choices.get(),
                                std::move(command), std::move(promise), self_.now()}));
  self_.offload(
      run->services.blocking,
      [services = &run->services, id = run->session, choices = run->choices, given = run->command] {
        check_shell_command(given);
        return launch::plan_shell(services->provisioner, services->settings, id, *choices,
                                  given.script);
      },
      [this, handle = Handle(run)](Result<launch::ShellStart> planned) {
        const auto launched = attempt([&] { return begin(handle, planned.value()), Done{}; });
        if (const auto open = handle.lock(); open && !launched.ok()) finish(open, launched.error());
      });
}

void ShellRuns::begin(const Handle& handle, const launch::ShellStart& start) {
  const auto run = handle.lock();
  if (!run) return;
  const auto while_open = [handle](auto work) {
    return [handle, work](auto... arguments) {
      if (const auto open = handle.lock()) work(open, std::move(arguments)...);
    };
  };
  const auto output = [](const auto& open, const std::string& bytes) { on_output(*open, bytes); };
  const auto closed = [this](const auto& open) {
    open->output_closed = true;
    on_progress(open);
  };
  const auto exited = [this](const auto& open, io::Exit exit) {
    open->exit = std::move(exit);
    on_progress(open);
  };
  run->process = run->services.launcher(
      start.command, {self_.callback(while_open(output)), self_.callback(while_open(closed)),
                      self_.callback(while_open(exited))});
  run->process->write(start.input);
  run->process->close_input();
  run->process->read();
  run->deadline = self_.after(run->command.deadline, while_open([this](const auto& open) {
                                open->outcome.timed_out = !open->exit;
                                kill(open);
                              }));
}

void ShellRuns::on_output(Run& run, std::string_view bytes) {
  if (!bytes.empty() && !std::exchange(run.has_begun, true)) bytes.remove_prefix(1);
  run.outcome.output += run.redactor.feed(run.choices->secrets, bytes);
  keep_end(run.outcome, run.command.output_bytes);
  run.process->read();
}

void ShellRuns::on_progress(const std::shared_ptr<Run>& run) {
  if (!run->exit || !run->output_closed) return;
  if (run->exit->may_run_on) return finish(run, may_still_run());
  if (run->outcome.timed_out || run->outcome.cancelled) return finish(run);
  if (const bool lost = run->exit->code < 0 && run->exit->signal == 0; lost || !run->has_begun) {
    auto said = (run->has_begun ? "the command " : "the command did not start: its sandbox ") +
                run->exit->describe();
    run->choices->secrets.redact(said);
    return finish(run, Error{ErrorCode::process_exited, std::move(said)});
  }
  run->outcome.exit_code = run->exit->signal != 0 ? 128 + run->exit->signal : run->exit->code;
  finish(run);
}

void ShellRuns::kill(const std::shared_ptr<Run>& run) {
  if (!run->process) return finish(run);
  run->process->signal(SIGKILL);
  run->deadline = self_.after(keeper_grace, [this, handle = Handle(run)] {
    if (const auto open = handle.lock()) finish(open, may_still_run());
  });
}

void ShellRuns::finish(const std::shared_ptr<Run>& run, std::optional<Error> failure) {
  auto& others = runs_.at(run->session);
  others.remove(run);
  if (others.empty()) runs_.erase(run->session);
  auto& outcome = run->outcome;
  outcome.output += run->redactor.flush();
  keep_end(outcome, run->command.output_bytes);
  outcome.output = to_utf8(outcome.output);
  outcome.duration = std::chrono::round<Duration>(self_.now() - run->start);
  run->promise.deliver(failure ? Result<ShellOutcome>(*failure) : std::move(outcome));
  for (const auto& job : run->awaiting) job();
}

void ShellRuns::cancel(const SessionId& session, io::Job then) {
  if (!has(session)) return then();
  const auto runs = runs_.at(session);
  const auto one_less = [left = std::make_shared<std::size_t>(runs.size()),
                         then = std::move(then)] {
    if (--*left == 0) then();
  };
  for (const auto& run : runs) {
    run->outcome.cancelled = true;
    run->awaiting.emplace_back(one_less);
    kill(run);
  }
}

}  // namespace drover
