#include <drover/batch/figures.hpp>
#include <drover/batch/report.hpp>
#include <drover/batch/result.hpp>
#include <drover/batch/timeline.hpp>
#include <drover/io/files.hpp>
#include <drover/messages/text.hpp>

#include <fcntl.h>
#include <fmt/format.h>

#include <algorithm>

namespace drover::batch {
namespace {

/// Shared among all texts of all attempts, so that a browser can open the page of a large batch.
constexpr std::size_t page_bytes = 64U << 20U;
constexpr std::size_t texts_per_attempt = 4;
constexpr std::size_t least_text_bytes = 200;
constexpr std::size_t most_text_bytes = 128U << 10U;
constexpr std::size_t glance_bytes = 160;

/// A browser lays out only the groups that are in view.
constexpr std::size_t group_size = 100;

enum class State : std::uint8_t { passed, completed, check_failed, failed, interrupted, not_run };
constexpr auto names_of(State /*tag*/) {
  return std::to_array<std::string_view>(
      {"passed", "completed", "check-failed", "failed", "interrupted", "not-run"});
}

std::string in_words(State state) {
  std::string words(name_of(state));
  std::ranges::replace(words, '-', ' ');
  return words;
}

State state_of(const JsonView& result) {
  const auto status = result["status"].text();
  if (status != "completed") return from_name<State>(status).value_or(State::not_run);
  if (!result["passed"].exists()) return State::completed;
  return result["passed"].is_true() ? State::passed : State::check_failed;
}

std::int64_t count_in(const JsonView& object, std::string_view key) {
  return object[key].integer().value_or(0);
}

std::string time_of(const JsonView& timed) {
  return timed["duration_ms"].exists() ? short_time(Duration(count_in(timed, "duration_ms"))) : "";
}

std::string tokens_of(const JsonView& result) {
  const auto usage = result["usage"];
  return usage.exists()
             ? short_count(count_in(usage, "input_tokens") + count_in(usage, "output_tokens"))
             : "";
}

struct Totals {
  std::size_t tasks = 0;
  std::size_t earlier = 0;
  std::map<State, std::size_t> states;
  std::size_t checked = 0;  ///< Tasks with a check, whether they came so far or not.
  std::size_t attempts = 0;
  std::size_t checked_attempts = 0;
  std::size_t passed_attempts = 0;
  Usage usage;
  std::optional<double> cost;
  std::size_t unpriced = 0;
  std::vector<Timeline::Span> spans;

  std::size_t count(State state) const { return states.contains(state) ? states.at(state) : 0; }

  void add(const TaskQueue::Entry& entry) {
    const JsonView result(entry.result);
    ++states[state_of(result)];
    earlier += entry.skipped ? 1 : 0;
    checked += result["passed"].exists() ? 1 : 0;
    const auto used = result["usage"];
    usage.input_tokens += count_in(used, "input_tokens");
    usage.cached_input_tokens += count_in(used, "cached_input_tokens");
    usage.output_tokens += count_in(used, "output_tokens");
    add_cost(cost, result["cost"].number());
    unpriced += used.exists() && !result["cost"].exists() ? 1 : 0;
    for (const auto& one : attempts_of(result)) {
      ++attempts;
      checked_attempts += one["passed"].exists() ? 1 : 0;
      passed_attempts += one["passed"].is_true() ? 1 : 0;
      if (!one["started_ms"].exists() || !one["session"].exists()) continue;
      spans.push_back({count_in(one, "started_ms"), count_in(one, "duration_ms"), tasks,
                       name_of(state_of(one)),
                       fmt::format("{}: {}", entry.task.id.substr(0, glance_bytes), time_of(one))});
    }
    ++tasks;
  }
};

Html figure(std::string_view name, std::string_view value, std::string_view note) {
  return html(R"(<div class="card"><small>{}</small><b>{}</b><small>{}</small></div>)", name, value,
              note);
}

Html rate_figure(const Totals& totals) {
  const bool has_checks = totals.checked > 0;
  const auto good = totals.count(has_checks ? State::passed : State::completed);
  const auto all = has_checks ? totals.checked : totals.tasks;
  auto note = fmt::format("{} of {} tasks", good, all);
  if (has_checks && all < totals.tasks) note += " checked";
  if (totals.checked_attempts > totals.checked)
    note += fmt::format(", {} of {} attempts", totals.passed_attempts, totals.checked_attempts);
  // Rounded down, so that 100% means all.
  const auto permille = 1000 * good / std::max<std::size_t>(all, 1);
  return figure(has_checks ? "Pass rate" : "Completed",
                fmt::format("{:g}%", static_cast<double>(permille) / 10), note);
}

Html overview(std::string_view title, const Totals& totals, const Timeline& timeline) {
  const auto now = std::chrono::floor<Duration>(std::chrono::system_clock::now());
  auto out =
      html(R"(<h1>{}</h1><p class="quiet">Drover batch of {} task{}{}, written at {} UTC</p>)",
           title, totals.tasks, totals.tasks == 1 ? "" : "s",
           totals.earlier > 0 ? fmt::format(", {} done in an earlier run", totals.earlier) : "",
           format_time(now).substr(0, 16).replace(10, 1, " "));
  const auto& usage = totals.usage;
  const auto unpriced = totals.unpriced == 0
                            ? "at the prices in the settings"
                            : fmt::format("without {} that have no price", totals.unpriced);
  out += html(
      R"(<div class="figures">{}{}{}{}</div><div class="share">)", rate_figure(totals),
      figure("Tokens", short_count(usage.input_tokens + usage.output_tokens),
             fmt::format("{} in ({} cached), {} out", short_count(usage.input_tokens),
                         short_count(usage.cached_input_tokens), short_count(usage.output_tokens))),
      figure("Cost", totals.cost ? short_cost(*totals.cost) : "unknown",
             totals.cost ? unpriced : "the settings have no prices for these"),
      figure("Time", short_time(Duration(timeline.length())),
             fmt::format("up to {} at once", timeline.lanes())));
  auto buttons = html(R"(<button value="" aria-pressed="true">all {}</button>)", totals.tasks);
  for (const auto& [state, count] : totals.states) {
    out += html(R"(<i class="{}" style="flex:{}" title="{} {}"></i>)", name_of(state), count, count,
                in_words(state));
    buttons +=
        html(R"(<button value="{0}" class="{0}"><span class="state">{1}</span> {2}</button>)",
             name_of(state), in_words(state), count);
  }
  return out +=
         html(R"(</div>{}<section class="card tasks"><nav>{})"
              R"(<input type="search" placeholder="Search" aria-label="Search"></nav>)"
              R"(<div class="row head"><span>Outcome</span><span>Task</span><span>Answer</span>)"
              "<span>Changes</span><span>Tokens</span><span>Cost</span><span>Time</span></div>\n",
              timeline.draw(), buttons);
}

Html line_counts(const JsonView& diff) {
  if (!diff["added"].exists()) return html("binary");
  return html("<ins>+{}</ins> <del>&minus;{}</del>", count_in(diff, "added"),
              count_in(diff, "removed"));
}

Html coloured(std::string_view patch) {
  Html out;
  bool in_hunk = false;
  while (!patch.empty()) {
    const auto line = patch.substr(0, std::min(patch.find('\n'), patch.size() - 1) + 1);
    patch.remove_prefix(line.size());
    if (line.starts_with("diff ") || line.starts_with("@@")) {
      in_hunk = line.starts_with("@@");
      out += html(in_hunk ? "<i>{}</i>" : "<b>{}</b>", line);
    } else if (in_hunk && (line.starts_with('+') || line.starts_with('-'))) {
      out += html(line.starts_with('+') ? "<ins>{}</ins>" : "<del>{}</del>", line);
    } else if (in_hunk || !(line.starts_with("index ") || line.starts_with("--- ") ||
                            line.starts_with("+++ "))) {
      out += escaped(line);
    }
  }
  return out;
}

/// Draws tasks, with each text cut to so many bytes.
class Rows {
 public:
  explicit Rows(std::size_t text_bytes) : text_bytes_(text_bytes) {}

  Html task(const TaskQueue::Entry& entry) const {
    const JsonView result(entry.result);
    const auto state = state_of(result);
    const auto cost = result["cost"].number();
    const auto said =
        result["error"].exists() ? result["error"]["message"].text() : result["text"].text();
    auto out = html(
        R"(<details class="task {}"><summary class="row"><span class="state">{}</span><b>{}{}</b>)"
        R"(<span class="quiet">{}</span><span>{}</span><span>{}</span><span>{}</span><span>{}</span>)"
        R"(</summary><div class="body">{})",
        name_of(state), in_words(state), entry.task.id, marks(entry, result),
        said.substr(0, glance_bytes),
        count_in(result["diff"], "files_changed") > 0 ? line_counts(result["diff"]) : Html{},
        tokens_of(result), cost ? short_cost(*cost) : "", time_of(result), prompts(entry.task));
    if (!result["attempts"].exists()) out += details(result);
    for (const auto& one : result["attempts"].items()) {
      const bool is_best = one["attempt"].integer() == result["best"].integer();
      out +=
          html(R"(<details class="attempt {}"{}><summary>Attempt {} <span class="state">{}</span> )"
               "<small>{} tokens, {}</small></summary>{}</details>",
               name_of(state_of(one)), is_best ? " open" : "", count_in(one, "attempt"),
               in_words(state_of(one)), tokens_of(one), time_of(one), details(one));
    }
    return out += html("</div></details>\n");
  }

 private:
  static Html marks(const TaskQueue::Entry& entry, const JsonView& result) {
    Html out;
    if (const auto all = result["attempts"].items(); !all.empty() && result["passed"].exists()) {
      const auto passed = std::ranges::count(all, State::passed, state_of);
      out += html(" <small>{}/{}</small>", passed, all.size());
    }
    return entry.skipped ? out += html(" <small>earlier</small>") : out;
  }

  std::string cut(std::string text) const {
    if (text.size() <= text_bytes_) return text;
    return fmt::format("{}\n[{} more bytes]", text.substr(0, text_bytes_),
                       text.size() - text_bytes_);
  }

  Html prose(std::string_view heading, std::string text) const {
    if (trim(text).empty()) return {};
    return html(R"(<h3>{}</h3><pre class="prose">{}</pre>)", heading, cut(std::move(text)));
  }

  Html prompts(const QueuedTask& queued) const {
    std::vector<std::string> texts;
    const JsonView given(trim(queued.json));
    for (const auto& [key, raw] : given.members()) {
      const JsonView value(raw);
      if (!plain_key(key).starts_with("prompt")) continue;
      if (value.is_string()) texts.push_back(value.text());
      for (const auto& item : value.items()) texts.push_back(item.text());
    }
    return prose("Prompt", fmt::format("{}", fmt::join(texts, "\n\n")));
  }

  Html check(const JsonView& outcome) const {
    if (!outcome.exists()) return {};
    auto output = outcome["output"].text();
    const bool is_cut = output.size() > text_bytes_ || outcome["truncated"].is_true();
    output.erase(0, output.size() - std::min(output.size(), text_bytes_));
    return html("<h3>Check <small>{} after {}</small></h3><pre><b>$ {}</b>\n{}{}</pre>",
                outcome["timed_out"].is_true()
                    ? "timed out"
                    : fmt::format("status {}", count_in(outcome, "exit_code")),
                time_of(outcome), cut(outcome["command"].text()), is_cut ? "[...]" : "", output);
  }

  /// A line for each item, as far as there is room.
  template <class Draw>
  Html list(const std::vector<JsonView>& items, std::size_t count, const Draw& draw) const {
    Html out;
    std::size_t shown = 0;
    for (; shown < items.size() && out.text.size() < text_bytes_; ++shown)
      out += html("{}\n", draw(items[shown]));
    if (shown < count) out += html("[{} more]", count - shown);
    return out.text.empty() ? out : html("<pre>{}</pre>", out);
  }

  Html changes(const JsonView& result) const {
    const auto diff = result["diff"];
    const bool is_kept = result["worktree"].exists();
    if (!is_kept && count_in(diff, "files_changed") == 0)
      return diff.exists() ? html("<h3>No changes</h3>") : Html{};
    auto out = is_kept ? html("<h3>Changes <small>on {}, in {}</small></h3>",
                              result["branch"].text(), result["worktree"].text())
                       : html("<h3>Changes</h3>");
    out += list(diff["files"].items(), static_cast<std::size_t>(count_in(diff, "files_changed")),
                [](const JsonView& file) {
                  return html("{:<7}{}  {}", file["change"].text(), file["path"].text(),
                              line_counts(file));
                });
    const auto uncommitted = diff["uncommitted"].items();
    out += list(uncommitted, uncommitted.size(),
                [](const JsonView& path) { return html("not committed: {}", path.text()); });
    if (const auto patch = diff["patch"].text(); !patch.empty()) {
      const bool is_cut = patch.size() > text_bytes_ || diff["truncated"].is_true();
      out += html("<pre>{}{}</pre>", coloured(patch.substr(0, text_bytes_)),
                  is_cut ? "\n[the branch has the rest]" : "");
    }
    return out;
  }

  Html details(const JsonView& result) const {
    auto out = prose("Answer", result["text"].text());
    out += prose("Error: " + result["error"]["code"].text(), result["error"]["message"].text());
    out += check(result["check"]);
    out += changes(result);
    if (const auto overlaps = result["overlaps"].items(); !overlaps.empty()) {
      out += html("<h3>Also changed by other tasks</h3>{}",
                  list(overlaps, overlaps.size(), [](const JsonView& overlap) {
                    std::vector<std::string> others;
                    for (const auto& other : overlap["tasks"].items())
                      others.push_back(other.text());
                    return html("{}: {}{}", overlap["path"].text(),
                                overlap["certain"].is_true() ? "" : "perhaps ",
                                fmt::format("{}", fmt::join(others, ", ")));
                  }));
    }
    if (result["session"].exists())
      out += html("<h3>Session <small>{}</small></h3>", result["session"].text());
    return out;
  }

  std::size_t text_bytes_;
};

}  // namespace

void write_report(const std::filesystem::path& file, std::string_view title, TaskQueue& tasks) {
  Totals totals;
  tasks.visit([&](const auto& entry) { totals.add(entry); });
  const Timeline timeline(std::move(totals.spans));
  const Rows rows(
      std::clamp(page_bytes / texts_per_attempt / std::max<std::size_t>(totals.attempts, 1),
                 least_text_bytes, most_text_bytes));
  const io::File out(file, O_WRONLY | O_CREAT | O_TRUNC, 0666);
  out.write(html(R"({}{}<div class="group">)", page_start(title), overview(title, totals, timeline))
                .text);
  std::size_t written = 0;
  tasks.visit([&](const auto& entry) {
    if (written > 0 && written % group_size == 0) out.write(R"(</div><div class="group">)");
    out.write(rows.task(entry).text);
    ++written;
  });
  out.write(html("</div></section>{}", page_end()).text);
}

}  // namespace drover::batch
