#include <drover/codex/exec_command.hpp>
#include <drover/codex/rollout.hpp>
#include <drover/history/recall.hpp>
#include <drover/io/url.hpp>
#include <drover/launch/homes.hpp>
#include <drover/messages/text.hpp>

#include <algorithm>
#include <ranges>

namespace drover::history {
namespace {

using codex::Items;

void append(Items& to, const Items& more) { to.insert(to.end(), more.begin(), more.end()); }

/// A session's turns as the journal and the live thread's rollout have them.
class Conversation {
 public:
  struct Turn {
    TurnInfo info;
    bool on_thread = false;  ///< The live thread was given it.
    bool in_rollout = false;
    bool ended = false;
    bool damaged = false;
    bool unsure = false;  ///< It was started, but not heard of from Codex.
    Items from_rollout{};
  };

  Conversation(io::Store& store, const Settings& settings, io::SessionKey session,
               const TurnId& unfinished = {})
      : threads(store.threads(session)), store_(store), session_(session) {
    const auto found = std::ranges::find(threads, true, &io::StoredThread::live);
    if (found != threads.end()) live = *found;
    is_exec = live && codex::is_exec_thread(live->id);
    std::map<TurnId, bool> sent;
    std::map<std::string, TurnId> owners;
    for (const auto& attempt : store.attempts(session)) {
      sent[attempt.turn] |= live && attempt.thread == live->id;
      owners[attempt.id] = attempt.turn;
    }
    for (auto& info : store.turns(session)) {
      const bool unsure = !sent.contains(info.id) && info.id != unfinished;
      if (!unsure || info.started > 0)
        turns.push_back({.info = info, .on_thread = sent[info.id], .unsure = unsure});
    }
    const auto text =
        live ? launch::read_rollout(settings, live->home, live->rollout) : std::nullopt;
    has_rollout = text.has_value();
    if (text) share_out(codex::parse_rollout(*text), owners, unfinished);
    std::erase_if(turns, [](const Turn& turn) { return turn.unsure; });
    if (text) look_for_gaps();
  }

  Items stored(const TurnId& turn) const { return store_.history(session_, turn); }

  Items held(const Turn& turn) const {
    auto items = stored(turn.info.id);
    append(items, turn.from_rollout);
    return items;
  }

  Account account(const Turn& turn) const { return read_account(store_, session_, turn.info); }

  /// Only a turn that did not end as it should is checked against its events.
  Items missing(const Turn& turn, const Items& items) const {
    const bool completed = turn.info.status == TurnStatus::completed;
    const bool whole = turn.on_thread ? turn.ended && (completed || !ends_with_fence(items))
                                      : completed && !items.empty();
    return whole ? Items{} : mend(items, account(turn)).missing;
  }

  std::vector<io::StoredThread> threads;
  std::optional<io::StoredThread> live;
  bool has_rollout = false;
  bool is_exec = false;     ///< The live thread is one of `codex exec`, known by its events alone.
  bool has_gaps = false;    ///< The rollout has lost some of a turn that had completed.
  std::vector<Turn> turns;  ///< Those that reached Codex, or may have.

 private:
  bool begins_with_prompt_of(const Items& items, const Turn& turn) const {
    const auto deeds = account(turn).deeds;
    return !items.empty() && !deeds.empty() &&
           mend({items.front()}, Account{.deeds = {deeds.front()}}).missing.empty();
  }

  /// An attempt that a crash kept from being recorded belongs with the next one, unless it has the
  /// prompt of a turn that the crash has ended.
  void share_out(std::vector<codex::RolloutTurn> rollout,
                 const std::map<std::string, TurnId>& owners, const TurnId& unfinished) {
    std::map<TurnId, Turn*> by_id;
    for (auto& turn : turns) by_id[turn.info.id] = &turn;
    auto owner = unfinished;
    for (auto& attempt : rollout | std::views::reverse) {
      if (const auto known = owners.find(attempt.id); known != owners.end()) {
        owner = known->second;
      } else {
        auto turn = std::ranges::find(turns, owner, [](const Turn& x) { return x.info.id; });
        while (turn != turns.begin() && std::prev(turn)->unsure) {
          --turn;
          if (!begins_with_prompt_of(attempt.items, *turn)) continue;
          turn->unsure = false;
          turn->on_thread = true;
          owner = turn->info.id;
          break;
        }
      }
      auto* turn = by_id[owner];
      if (turn == nullptr) continue;
      if (!std::exchange(turn->in_rollout, true)) turn->ended = attempt.ended;
      turn->damaged |= attempt.damaged;
      append(attempt.items, turn->from_rollout);
      turn->from_rollout = std::move(attempt.items);
    }
  }

  void look_for_gaps() {
    has_gaps = std::ranges::any_of(turns, [&](const Turn& turn) {
      const bool suspect = turn.on_thread && turn.info.status == TurnStatus::completed &&
                           (turn.damaged || !turn.in_rollout);
      return suspect && !mend(held(turn), account(turn)).missing.empty();
    });
    for (auto& turn : turns) {
      if (!has_gaps || !turn.damaged) continue;
      turn.from_rollout.clear();
      turn.ended = false;
    }
  }

  io::Store& store_;
  io::SessionKey session_;
};

using Turn = Conversation::Turn;

/// What a turn's items lack. For the unfinished one, also how it goes on.
Items catch_up(const Conversation& past, const Turn& turn, const Items& held, const Needs& needs,
               Recollection& recollection) {
  if (turn.info.id != needs.unfinished) return past.missing(turn, held);
  auto resumption =
      resume_turn(held, past.account(turn), turn.ended, needs.host_tools, needs.fences);
  recollection.continuation = std::move(resumption.continuation);
  return std::move(resumption.missing);
}

bool was_cut_off(const Account::Deed& deed) {
  const auto* called = std::get_if<Called>(&deed);
  return called != nullptr && (!called->result || called->result->output == unknown_outcome);
}

/// The thread's calls cannot be matched with ours, so it is told all that the events have of a turn
/// whose results it may lack. Only the model's output shows that a later prompt has told it so.
Recollection resume_exec(const Conversation& past, const Needs& needs) {
  Recollection recollection{.resume = past.live->id};
  for (const auto& turn : past.turns | std::views::reverse) {
    const bool goes_on = turn.info.id == needs.unfinished;
    if (!goes_on && (!turn.on_thread || turn.info.status == TurnStatus::completed)) break;
    const auto deeds = past.account(turn).deeds;
    const bool has_output = deeds.size() > 1;
    // On an interrupt, Codex closes its own calls.
    const bool has_open_calls =
        turn.info.status != TurnStatus::interrupted && std::ranges::any_of(deeds, was_cut_off);
    if (goes_on || has_open_calls || (has_output && needs.fences)) {
      auto items = catch_up(past, turn, past.held(turn), needs, recollection);
      append(items, recollection.items);
      recollection.items = std::move(items);
    }
    if (has_output) break;
  }
  return recollection;
}

/// Nothing if the thread lacks more than can be added at its end.
std::optional<Recollection> resume(const Conversation& past, const Needs& needs) {
  if (past.has_gaps) return std::nullopt;
  if (past.is_exec) return resume_exec(past, needs);
  Recollection recollection{.resume = past.live->id};
  // Codex may keep the thread in a form that we cannot read, so it is the one to say.
  if (!past.has_rollout)
    return needs.unfinished.empty() ? std::optional(recollection) : std::nullopt;
  for (const auto& turn : past.turns | std::views::reverse) {
    if (!turn.on_thread && turn.info.id != needs.unfinished) break;
    auto missing = catch_up(past, turn, past.held(turn), needs, recollection);
    if (turn.in_rollout) {
      recollection.items = std::move(missing);
      break;
    }
    const bool only_prompt = missing.size() == 1 && turn.info.status != TurnStatus::completed;
    if (!missing.empty() && !only_prompt) return std::nullopt;
  }
  return recollection;
}

Recollection rebuild(const Conversation& past, const Needs& needs, bool same_issuer) {
  Recollection recollection;
  Items all;
  const auto keep = [&](const TurnId& turn, Items items, bool changed) {
    if (!same_issuer) items = codex::without_provider_state(items);
    append(all, items);
    if (changed || !same_issuer) recollection.history[turn] = std::move(items);
  };
  keep({}, past.stored({}), false);
  for (const auto& turn : past.turns) {
    auto items = past.held(turn);
    const auto missing = catch_up(past, turn, items, needs, recollection);
    append(items, missing);
    keep(turn.info.id, std::move(items), !missing.empty() || turn.in_rollout);
  }
  recollection.items = codex::model_input(all);
  recollection.old_threads = past.threads;
  return recollection;
}

}  // namespace

std::string issuer_of(const codex::Choices& choices) {
  const auto& provider = choices.provider;
  const auto host =
      provider.base_url.empty() ? "" : io::parse_url(provider.base_url, "the URL").host;
  // `codex exec` takes a history only as text.
  const auto* backend = choices.given.backend == Backend::exec ? " exec" : "";
  return digest(provider.name + ' ' + host + ' ' + provider.endpoint.login.string() + backend);
}

Recollection recall(io::Store& store, const Settings& settings, const Needs& needs) {
  const Conversation past(store, settings, needs.session, needs.unfinished);
  const auto issuer = store.issuer(needs.session);
  const bool same_issuer = issuer.empty() || issuer == needs.issuer;
  const bool fits =
      past.live && same_issuer && past.live->home == needs.home && past.live->shape == needs.shape;
  if (fits && !needs.thread_gone) {
    if (auto resumed = resume(past, needs)) return std::move(*resumed);
  }

  auto recollection = rebuild(past, needs, same_issuer);
  if (std::ranges::none_of(past.turns, &Turn::on_thread)) return recollection;
  const bool lost = fits || (!past.has_rollout && !past.is_exec) || past.has_gaps;
  const bool had_work = std::ranges::any_of(past.turns, [&](const Turn& turn) {
    return turn.on_thread &&
           (turn.info.id != needs.unfinished || !recollection.continuation->from_prompt);
  });
  if (lost && had_work && needs.strict) {
    throw Failure(ErrorCode::history_lost,
                  "Codex no longer has the session's thread, or not all of it. With `resume = "
                  "\"rebuild\"` it would be rebuilt from the journal");
  }
  if (had_work) {
    recollection.notice = {
        "rebuilt",
        lost ? "Codex no longer had the session's thread, so it was rebuilt from the journal."
             : "The new settings need a new thread, which has the conversation so far."};
  }
  return recollection;
}

Items exact_history(io::Store& store, const Settings& settings, io::SessionKey session,
                    const TurnId& last) {
  const Conversation past(store, settings, session);
  auto all = past.stored({});
  const auto turns = store.turns(session);
  const auto end = std::ranges::find(turns, last, &TurnInfo::id);
  for (const auto& turn : past.turns) {
    if (end == turns.end() || turn.info.seq > end->seq) break;
    const auto items = past.held(turn);
    append(all, items);
    append(all, past.missing(turn, items));
  }
  return all;
}

std::string stored_summary(io::Store& store, const Settings& settings, io::SessionKey session,
                           const std::string& codex_turn) {
  for (const auto& thread : store.threads(session)) {
    if (!thread.live) continue;
    const auto turns = codex::parse_rollout(
        launch::read_rollout(settings, thread.home, thread.rollout).value_or(""));
    const auto turn = std::ranges::find(turns, codex_turn, &codex::RolloutTurn::id);
    if (turn != turns.end()) return codex::last_summary(turn->items).value_or("");
  }
  return {};
}

}  // namespace drover::history
