#include <drover/batch/task.hpp>
#include <drover/engine/engine.hpp>
#include <drover/fronts/cli/asking.hpp>
#include <drover/fronts/cli/commands.hpp>
#include <drover/fronts/cli/interrupts.hpp>
#include <drover/fronts/cli/terminal.hpp>
#include <drover/io/files.hpp>
#include <drover/messages/text.hpp>

#include <fmt/core.h>
#include <unistd.h>

namespace drover::cli {
namespace {

constexpr std::size_t max_progress_bytes = 300;

std::string read_stdin() {
  // A character takes up to four bytes.
  constexpr std::size_t limit = 4 * max_prompt_characters;
  const auto text = io::File(dup(STDIN_FILENO)).read(limit + 1);
  if (text.size() > limit) {
    throw Failure(ErrorCode::limit_exceeded,
                  fmt::format("the prompt has over {} characters, which Codex refuses",
                              max_prompt_characters));
  }
  const auto content = without_bom(text);
  return std::string(content.substr(0, content.find_last_not_of("\r\n") + 1));
}

Prompt read_prompt(const RunOptions& options) {
  if (!options.prompt && isatty(STDIN_FILENO) != 0) {
    throw Failure(ErrorCode::invalid_input, "give a prompt, or - to read it from stdin");
  }
  Prompt prompt{options.prompt && options.prompt != "-" ? *options.prompt : read_stdin()};
  for (const auto& file : options.images) prompt.images.push_back(read_image(file));
  if (!options.output_schema.empty())
    prompt.output_schema = batch::read_schema_file(options.output_schema);
  return checked(std::move(prompt));
}

std::string shortened(std::string_view text) {
  text = trim(text);
  const auto line = text.substr(0, std::min(text.find('\n'), max_progress_bytes));
  return fmt::format("{}{}", line, line.size() < text.size() ? " ..." : "");
}

/// Tells a person on stderr what the agent does. The answer itself belongs on stdout.
class Progress {
 public:
  void show(const Event& event) {
    if (const auto* delta = event.as<TextDelta>()) {
      if (std::exchange(message_, delta->id) != delta->id) say_commentary();
      text_ += delta->text;
      show_status(fmt::format("writing: {} bytes", text_.size()));
    } else if (event.as<TurnStarted>() != nullptr || event.as<ReasoningDelta>() != nullptr) {
      show_status("thinking");
    } else if (const auto* call = event.as<ToolCall>()) {
      say_commentary();
      const auto command = JsonView(call->input.text)["command"].text();
      report(command.empty() ? "> " + call->name : "$ " + shortened(command), Tone::quiet);
      show_status("working");
    } else if (const auto* result = event.as<ToolResult>(); result != nullptr && !result->ok) {
      report((result->output.empty() ? "  failed" : "  failed: ") + shortened(result->output),
             Tone::quiet);
    } else if (const auto* file = event.as<FileChanged>()) {
      report(fmt::format("  {} {}", name_of(file->change), file->path), Tone::quiet);
    } else if (const auto* approval = event.as<ApprovalResolved>();
               approval != nullptr && approval->decision == Decision::deny) {
      report(approval->by == "nobody"
                 ? "  denied: it needs an approval, and nobody can give one here"
                 : "  denied by " + approval->by,
             Tone::quiet);
    } else if (const auto* notice = event.as<Notice>()) {
      if (!notice->abandoned.empty()) text_.clear();
      report(fmt::format("{}: {}", notice->kind, notice->message));
    }
  }

 private:
  void say_commentary() {
    if (!text_.empty()) report(std::exchange(text_, {}), Tone::quiet);
  }

  std::string message_;
  std::string text_;
};

void summarise(const Session& session, const TurnFinished& outcome) {
  show_status({});
  if (outcome.error) report_error(*outcome.error);
  const auto& usage = outcome.usage;
  report(fmt::format("{} in session {}{}", name_of(outcome.status), session.id(),
                     usage ? fmt::format(", {} tokens in, {} out", usage->input_tokens,
                                         usage->output_tokens)
                           : ""),
         Tone::quiet);
}

}  // namespace

int run(const CommonOptions& common, const RunOptions& options) {
  const Setup setup(common);
  auto prompt = read_prompt(options);
  Engine engine(setup.settings(), gateway_for(setup.settings()));
  auto given = setup.given();
  given.answers_approvals = is_attended();
  given.waits_for_quota = false;
  auto session = engine.open(options.session, std::move(given));
  engine.prepare();

  Progress progress;
  std::atomic<bool> stdout_lost = false;
  std::atomic<bool> is_over = false;
  auto shown = session.follow(session.opened_at(), [&](const Event& event) {
    if (!options.json) {
      progress.show(event);
    } else if (!attempt([&] { return print(event.json + '\n'), Done{}; }).ok() &&
               !stdout_lost.exchange(true)) {
      session.cancel();
    }
    if (const auto* request = event.as<ApprovalRequested>();
        request != nullptr && request->asks && !is_over) {
      session.answer_approval(request->id, ask(*request, is_over));
    }
  });
  auto turn = session.submit(std::move(prompt));
  const Interrupts interrupts([&] { session.cancel(); });
  const auto outcome = turn.get();
  is_over = true;
  session.close();
  shown.wait();

  const bool completed = outcome.status == TurnStatus::completed;
  if (completed && !options.json) {
    show_status({});
    const auto& answer = outcome.output ? outcome.output->text : outcome.text;
    stdout_lost = !attempt([&] { return print_answer(answer), Done{}; }).ok();
  }
  summarise(session, outcome);
  if (stdout_lost) report("error: cannot write to stdout", Tone::error);
  if (outcome.error && outcome.error->code == ErrorCode::version_mismatch) return exit_usage;
  return interrupts.status_or(completed && !stdout_lost ? exit_ok : exit_failed);
}

}  // namespace drover::cli
