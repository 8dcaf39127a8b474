#include <drover/batch/result.hpp>

#include <algorithm>

namespace drover::batch {
namespace {

constexpr std::size_t max_overlaps = 1000;

RawJson text_or_null(const std::string& text) {
  return text.empty() ? RawJson{} : json_string(text);
}

RawJson check_json(const ShellCommand& command, const std::optional<ShellOutcome>& outcome) {
  if (!outcome) return {};
  JsonWriter out;
  out.add("command", command.script).add("passed", outcome->passed());
  out.splice("exit_code", outcome->exit_code ? std::to_string(*outcome->exit_code) : "null");
  out.add("timed_out", outcome->timed_out).add("duration_ms", outcome->duration.count());
  return out.add("output", outcome->output).add("truncated", outcome->truncated).done();
}

RawJson overlaps_json(const std::vector<Overlap>& overlaps) {
  std::vector<RawJson> items;
  for (const auto& overlap : overlaps) {
    JsonWriter item;
    item.add("path", overlap.path).add("tasks", json_strings(overlap.others));
    items.push_back(item.add("certain", overlap.certain).done());
    if (items.size() == max_overlaps) break;
  }
  return json_array(items);
}

void add_attempt(JsonWriter& out, const Task& task, const Attempt& attempt) {
  const auto& last = attempt.last;
  out.add("session", text_or_null(attempt.session));
  out.add("status", last.status).add("text", last.text);
  if (last.output) out.add("output", *last.output);
  out.add("usage", to_json(attempt.usage));
  if (attempt.cost) out.add("cost", json_number(*attempt.cost));
  out.add("error", to_json(last.error)).add("started_ms", attempt.start.time_since_epoch().count());
  out.add("duration_ms", attempt.duration.count()).add("answers", json_array(attempt.answers));
  if (task.check)
    out.add("passed", attempt.passed()).add("check", check_json(*task.check, attempt.check));
  if (attempt.diff || !attempt.worktree.empty()) {
    out.add("worktree", text_or_null(attempt.worktree)).add("branch", text_or_null(attempt.branch));
    out.add("diff", attempt.diff.value_or(RawJson{}));
  }
  if (!attempt.overlaps.empty()) out.add("overlaps", overlaps_json(attempt.overlaps));
}

/// The best attempt, with the time and the price of all.
Attempt summed(const std::vector<Attempt>& attempts) {
  auto all = attempts[best_of(attempts)];
  auto end = all.start;
  all.usage.reset();
  all.cost.reset();
  for (const auto& attempt : attempts) {
    add_usage(all.usage, attempt.usage);
    add_cost(all.cost, attempt.cost);
    all.start = std::min(all.start, attempt.start);
    end = std::max(end, attempt.start + attempt.duration);
  }
  all.duration = end - all.start;
  return all;
}

}  // namespace

void add_cost(std::optional<double>& total, const std::optional<double>& part) {
  if (part) total = total.value_or(0) + *part;
}

std::vector<JsonView> attempts_of(const JsonView& result) {
  return result["attempts"].exists() ? result["attempts"].items() : std::vector{result};
}

std::size_t best_of(const std::vector<Attempt>& attempts) {
  const auto rank = [](const Attempt& attempt) {
    const auto& last = attempt.last;
    const bool is_spent = last.error && last.error->code == ErrorCode::budget_exceeded;
    return std::tuple(last.status == TurnStatus::interrupted && !is_spent, attempt.passed(),
                      last.status == TurnStatus::completed);
  };
  return static_cast<std::size_t>(std::ranges::max_element(attempts, {}, rank) - attempts.begin());
}

std::string result_line(const QueuedTask& queued, const Task& task,
                        const std::vector<Attempt>& attempts) {
  JsonWriter line;
  add_attempt(line.add("id", queued.id), task, summed(attempts));
  if (attempts.size() > 1) {
    std::vector<RawJson> each;
    for (const auto& attempt : attempts) {
      JsonWriter one;
      add_attempt(one.add("attempt", each.size() + 1), task, attempt);
      each.push_back(one.done());
    }
    line.add("best", best_of(attempts) + 1).add("attempts", json_array(each));
  }
  return line.add("hash", queued.hash).done().text;
}

}  // namespace drover::batch
