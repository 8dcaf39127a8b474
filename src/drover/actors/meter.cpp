#include <drover/actors/meter.hpp>
#include <drover/fleet/spending.hpp>
#include <drover/messages/backends.hpp>

#include <fmt/core.h>

namespace drover {
namespace {

std::vector<BudgetAccount> accounts_of(const SessionContext& session, const TurnId& turn) {
  const auto choices = session.choices.get();
  const auto budget = choices->given.budget.value_or(Budget{});
  const auto tenant = tenant_of(session.id);
  std::vector<BudgetAccount> accounts;
  if (budget.turn != Caps{})
    accounts.push_back({session.key, "turn " + turn.value, "the turn", budget.turn});
  if (budget.session != Caps{})
    accounts.push_back({session.key, "session", "the session", budget.session});
  if (budget.batch != Caps{}) {
    // A session that names no batch is one by itself.
    const auto& batch = choices->given.batch;
    accounts.push_back({batch ? io::SessionKey{} : session.key,
                        fmt::format("batch {}@{}", tenant, batch.value_or("")), "the batch",
                        budget.batch});
  }
  const auto& tenants = session.services.settings.server.tenants;
  if (const auto found = tenants.find(tenant);
      found != tenants.end() && found->second.budget != Caps{}) {
    const auto period = found->second.budget_period;
    const auto number = period ? std::chrono::system_clock::now().time_since_epoch() / *period : 0;
    accounts.push_back(
        {{}, fmt::format("tenant {} {}", tenant, number), "the tenant", found->second.budget});
  }
  return accounts;
}

}  // namespace

void Meter::begin_turn(const TurnId& turn, const Then& then) {
  subagent_usage_.reset();
  spent_while_closed_ = false;
  turn_ = turn;
  find_accounts();
  tab_ ? self_.ask(session_->services.treasurer, CheckTab{tab_}, then) : then(Done{});
}

void Meter::find_accounts() {
  auto accounts = accounts_of(*session_, turn_);
  tab_ = accounts.empty()
             ? nullptr
             : std::make_shared<const Tab>(Tab{caf::actor(&self_), std::move(accounts)});
}

void Meter::begin_thread(const std::string& model) {
  subagents_.clear();
  model_ = model.empty() ? session_->choices.get()->given.model.value_or("") : model;
  price_ = fleet::price_of(session_->services.settings, model_);
}

std::optional<Error> Meter::unenforceable() const {
  const bool is_exec = backend_of(session_->choices.get()->given) == Backend::exec;
  for (const auto& [session, name, whose, caps] : tab_->accounts) {
    if (is_exec && caps != Caps{.time = caps.time}) {
      return Error{ErrorCode::unsupported,
                   fmt::format("the budget of {} can cap only time on the `exec` backend, which "
                               "reports usage once a turn is over",
                               whose)};
    }
    if (caps.cost && price_ == nullptr) {
      return Error{
          ErrorCode::unsupported,
          fmt::format("the budget of {} caps cost, but `prices` has none for the model `{}`", whose,
                      model_)};
    }
  }
  return std::nullopt;
}

void Meter::start(const Then& then) {
  has_answer_ = false;
  if (!tab_ || is_open_) return then(Done{});
  if (auto error = unenforceable()) return then(std::move(*error));
  // A tenant's period may have ended while the turn waited.
  find_accounts();
  is_open_ = true;
  self_.ask(session_->services.treasurer, CheckTab{tab_, true}, then);
}

void Meter::stop() {
  if (std::exchange(is_open_, false)) tell(session_->services.treasurer, Charge{tab_, {}, true});
}

void Meter::charge(const StepFinished& step) {
  if (!tab_) return;
  spent_while_closed_ |= !is_open_;
  tell(session_->services.treasurer, Charge{tab_, fleet::step_spend(step.usage, price_)});
}

void Meter::follow_subagent(codex::Message message) {
  auto& translator = subagents_[std::exchange(message.agent, {})];
  if (message.method == "turn/started")
    translator.begin(turn_, JsonView(message.body.text)["turn"]["id"].text());
  if (translator.translate(message) == codex::Translator::Signal::ended) translator.end();
  for (const auto& event : translator.take_output().events) {
    if (const auto* step = event.as<StepFinished>()) {
      add_usage(subagent_usage_, step->usage);
      charge(*step);
    }
  }
}

void Meter::observe(const codex::Message& message) {
  if (!message.agent.empty()) {
    if (tab_ || price_ != nullptr) follow_subagent(message);
  } else if (tab_ && (message.method == "item/started" || message.method == "item/completed")) {
    const auto item = JsonView(message.body.text)["item"];
    has_answer_ = message.method == "item/completed" && item["type"].text() == "agentMessage" &&
                  item["phase"].text() != "commentary";
  }
}

bool Meter::concerns(const OverBudget& news) const {
  return news.tab == tab_ && (is_open_ || spent_while_closed_);
}

std::optional<double> Meter::cost(const std::optional<Usage>& usage) const {
  auto total = subagent_usage_;
  add_usage(total, usage);
  if (!total || price_ == nullptr) return std::nullopt;
  return fleet::cost_of(fleet::step_spend(total, price_));
}

}  // namespace drover
