#include <drover/actors/tool_runs.hpp>

#include <fmt/core.h>

#include <csignal>

namespace drover {
namespace {

constexpr Duration tool_grace = std::chrono::seconds(2);

}  // namespace

void ToolRuns::start(const ToolCall& call, const std::shared_ptr<const Tool>& tool, Then then) {
  const auto run = runs_.emplace_back(std::make_shared<Run>(Run{call.id, std::move(then)}));
  if (!tool->command.empty()) {
    const auto started = attempt([&] { return start_command(run, *tool, call.input), Done{}; });
    if (!started.ok()) finish(run, {false, started.error().message});
    return;
  }
  self_.offload(
      session_->services.user_code,
      [tool, input = call.input, stop = run->stop.get_token()] {
        if (stop.stop_requested()) return std::string();
        return tool->function ? tool->function(input) : tool->stoppable_function(input, stop);
      },
      [this, handle = Handle(run)](Result<std::string> output) {
        finish(handle, output.ok() ? ToolAnswer{true, std::move(output.value())}
                                   : ToolAnswer{false, output.error().message});
      });
}

void ToolRuns::start_command(const std::shared_ptr<Run>& run, const Tool& tool,
                             const RawJson& input) {
  const auto& services = session_->services;
  const Handle handle = run;
  run->process = services.launcher(
      services.provisioner.tool_command(session_->id, *session_->choices.get(), tool),
      {self_.callback([this, handle](const std::string& bytes) { on_output(handle, bytes); }),
       self_.callback([this, handle] {
         if (const auto open = handle.lock()) open->output_closed = true;
         on_progress(handle);
       }),
       self_.callback([this, handle](io::Exit exit) {
         if (const auto open = handle.lock()) open->exit = std::move(exit);
         on_progress(handle);
       })});
  run->process->write(input.text + '\n');
  run->process->close_input();
  run->process->read();
}

void ToolRuns::on_output(const Handle& handle, const std::string& bytes) {
  const auto run = handle.lock();
  if (!run) return;
  if (run->output.size() <= max_tool_output_bytes) run->output += bytes;
  if (run->output.size() > max_tool_output_bytes) run->process->signal(SIGKILL);
  run->process->read();
}

void ToolRuns::on_progress(const Handle& handle) {
  const auto run = handle.lock();
  if (!run || !run->exit || !run->output_closed) return;
  const bool ok = run->exit->code == 0;
  if (!ok)
    run->output +=
        fmt::format("{}The tool {}", run->output.empty() ? "" : "\n", run->exit->describe());
  finish(handle, {ok, std::move(run->output)});
}

void ToolRuns::finish(const Handle& handle, ToolAnswer answer) {
  const auto run = handle.lock();
  if (!run) return;
  runs_.remove(run);
  if (run->then) run->then(std::move(answer));
  for (auto& then : std::exchange(awaiting_, {})) await_ends(std::move(then));
}

void ToolRuns::stop(const std::string& call) {
  const auto found =
      std::ranges::find_if(runs_, [&](const auto& run) { return run->call == call && run->then; });
  if (found == runs_.end()) return;
  const auto& run = *found;
  run->then = nullptr;
  if (run->process) {
    run->process->signal(SIGKILL);
    run->deadline = self_.after(tool_grace, [this, handle = Handle(run)] { finish(handle, {}); });
  } else {
    // Its callbacks are the user's code.
    session_->services.blocking([stop = run->stop]() mutable { stop.request_stop(); });
    runs_.erase(found);
  }
}

void ToolRuns::await_ends(io::Job then) {
  if (std::ranges::all_of(runs_, [](const auto& run) { return run->then != nullptr; }))
    return then();
  awaiting_.push_back(std::move(then));
}

}  // namespace drover
