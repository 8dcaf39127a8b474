#include <drover/actors/protocol.hpp>
#include <drover/actors/steps.hpp>
#include <drover/codex/controls.hpp>
#include <drover/codex/requests.hpp>
#include <drover/codex/reviewer.hpp>
#include <drover/history/recall.hpp>
#include <drover/launch/homes.hpp>
#include <drover/messages/backends.hpp>
#include <drover/messages/policy.hpp>

namespace drover {
namespace {

/// Every session in a turn is a suspect when its host crashes. After the second crash they are
/// spread over so many hosts, and after the third each is alone: the guilty one ends up by itself
/// without a process for each of its neighbours.
constexpr std::size_t suspect_cells = 8;

std::string cell_for(const SessionId& session, std::size_t crashes) {
  if (crashes < 2) return {};
  if (crashes > 2) return session.value;
  return "#" + std::to_string(std::hash<std::string>()(session.value) % suspect_cells);
}

/// Opens Codex's thread in steps: plan, recall the past, lease, start or resume, catch up, store.
class Thread : public Steps<Thread> {
 public:
  Thread(Self& self, SessionHandle session, bool is_new)
      : self_(self), session_(std::move(session)), is_new_(is_new) {}

  caf::behavior make_behavior() {
    return {[this](const OpenThread& request) {
      opening_ = std::make_unique<Opening>(self_.promise<OpenThread>(), session_->choices.get());
      self_.offload(
          session_->services.blocking,
          [session = session_, choices = opening_->choices] {
            return session->services.provisioner.plan(session->id, *choices);
          },
          next(
              [this, request](launch::ThreadPlan& plan) { on_planned(request, std::move(plan)); }));
    }};
  }

  void give_up(const Error& error) { finish(error); }

 private:
  struct Opening {
    Opening(Promise<OpenedThread> answer, SharedChoices chosen)
        : promise(std::move(answer)), choices(std::move(chosen)) {}

    Promise<OpenedThread> promise;
    SharedChoices choices;
    launch::ThreadPlan plan;
    history::Needs needs;
    history::Recollection past;
    std::vector<codex::Preflight> checks;
    bool unarchived = false;
    std::string model;
  };

  void on_planned(const OpenThread& request, launch::ThreadPlan plan) {
    const auto& choices = *opening_->choices;
    if (plan.host.shared) plan.host.cell = cell_for(session_->id, request.crashes);
    opening_->needs = {.session = session_->key,
                       .home = choices.history == History::native ? plan.host.home : "",
                       .shape = codex::shape_of(choices, plan.surroundings),
                       .issuer = history::issuer_of(choices),
                       .strict = choices.given.resume == Resume::strict,
                       .fences = transport_of(choices.given) == ToolTransport::fence,
                       .unfinished = request.unfinished};
    for (const auto& tool : choices.given.tools) opening_->needs.host_tools.insert(tool.name);
    if (codex::uses_relay(choices.given)) {
      const auto opened = attempt([&] { return open_relay(plan.surroundings), Done{}; });
      if (!opened.ok()) return give_up(opened.error());
      if (!choices.is_local) plan.host.relay_url = relay_->url;
    }
    opening_->checks = codex::preflights(choices);
    opening_->plan = std::move(plan);
    if (!std::exchange(is_new_, false))
      return self_.ask(session_->stream, Flush{}, next([this](Done) { recall(); }));
    // Nothing waits for this: the turn's own record is written behind it.
    journal().submit(
        [needs = opening_->needs](io::Store& store) {
          return store.set_issuer(needs.session, needs.issuer), Done{};
        },
        [](const auto&) {}, {.urgent = false});
    lease();
  }

  /// Each thread gets a new token, so no call of an earlier one gets through.
  void open_relay(codex::Surroundings& surroundings) {
    relay_ = session_->services.relay->open(
        {[catalog = codex::tool_catalog(opening_->choices->given.tools)] { return catalog; },
         [receipts = session_->receipts](io::RelayCall call) {
           tell(receipts, RelayCalled{std::move(call)});
         }});
    surroundings.relay =
        McpServer{.url = relay_->url, .bearer_token = relay_->token, .required = true};
  }

  void recall() {
    read_journal(
        self_, session_->services,
        [settings = &session_->services.settings, needs = opening_->needs](io::Store& store) {
          return history::recall(store, *settings, needs);
        },
        next([this](history::Recollection& past) {
          opening_->past = std::move(past);
          opening_->past.resume.empty() ? retire_old_threads() : lease();
        }));
  }

  void retire_old_threads() {
    store(
        [session = session_, issuer = opening_->needs.issuer, threads = opening_->past.old_threads,
         history = std::move(opening_->past.history)](io::Store& store) mutable {
          for (auto& [turn, items] : history) {
            for (auto& item : items) session->services.secrets.redact(item.text);
            store.set_history(session->key, turn, items);
          }
          for (auto& thread : threads) {
            thread.live = false;
            store.put_thread(session->key, thread);
          }
          store.set_issuer(session->key, issuer);
        },
        [this] { opening_->needs.thread_gone ? start() : lease(); });
  }

  void lease() {
    self_.ask(session_->process, TakeLease{opening_->plan.host, spare_recipe()},
              next([this](Done) { check(); }));
  }

  std::optional<SpareRecipe> spare_recipe() const {
    const auto& plan = opening_->plan;
    if (!plan.spare || !opening_->past.resume.empty()) return std::nullopt;
    SpareRecipe recipe{plan.host, std::string(tenant_of(session_->id)),
                       opening_->choices->history == History::native, plan.spare->process};
    recipe.spec.home.clear();
    if (plan.spare->thread) {
      recipe.thread = codex::start_thread(*opening_->choices, plan.surroundings).params.text;
      recipe.thread_inputs = *plan.spare->thread;
    }
    return recipe;
  }

  /// A control that cannot be enforced fails the turn before the model is called.
  void check() {
    if (opening_->checks.empty()) return opening_->past.resume.empty() ? start() : resume();
    self_.ask(session_->rpc, Call{opening_->checks.back().request},
              next([this](const RawJson& reply) {
                const auto objection = opening_->checks.back().objection(JsonView(reply.text));
                opening_->checks.pop_back();
                objection.empty() ? check() : give_up({ErrorCode::unsupported, objection});
              }));
  }

  void resume() {
    const auto& id = opening_->past.resume;
    auto request = codex::resume_thread(*opening_->choices, opening_->plan.surroundings, id);
    self_.ask(session_->rpc, Call{std::move(request)}, [this, id](Result<RawJson> reply) {
      if (reply.ok()) {
        opening_->model = JsonView(reply.value().text)["model"].text();
        return catch_up(id, [this, id] { hand_over(opened(id)); });
      }
      if (codex::is_thread_archived(reply.error()) && !std::exchange(opening_->unarchived, true)) {
        return self_.ask(session_->rpc, Call{codex::unarchive_thread(id)},
                         [this](const auto&) { resume(); });
      }
      if (!codex::is_thread_missing(reply.error())) return give_up(reply.error());
      opening_->needs.thread_gone = true;
      recall();
    });
  }

  void start() {
    self_.ask(session_->rpc,
              Call{codex::start_thread(*opening_->choices, opening_->plan.surroundings)},
              next([this](const RawJson& reply) { on_started(JsonView(reply.text)); }));
  }

  void on_started(const JsonView& reply) {
    const auto thread = reply["thread"];
    opening_->model = reply["model"].text();
    const auto id = thread["id"].text();
    if (id.empty()) return give_up({ErrorCode::protocol_error, "Codex gave the thread no id"});
    const auto& needs = opening_->needs;
    if (needs.home.empty()) return catch_up(id, [this, id] { hand_over(opened(id)); });

    // It is on record before it holds anything, and live only once it holds everything.
    const bool is_blank = opening_->past.items.empty();
    io::StoredThread stored{id, needs.home, launch::path_in_home(thread["path"].text(), needs.home),
                            needs.shape, is_blank};
    remember(stored, [this, stored, is_blank]() mutable {
      if (is_blank) return hand_over(opened(stored.id, true));
      stored.live = true;
      catch_up(stored.id, [this, stored] {
        remember(stored, [this, id = stored.id] {
          delete_old_threads();
          hand_over(opened(id));
        });
      });
    });
  }

  void catch_up(const std::string& id, const io::Job& then) {
    if (opening_->past.items.empty()) return then();
    self_.ask(session_->rpc, Call{codex::inject_items(id, opening_->past.items)},
              next([then](const RawJson&) { then(); }));
  }

  /// Those that this process cannot reach, or does not get to, go when the session is destroyed.
  void delete_old_threads() {
    for (const auto& old : opening_->past.old_threads) {
      if (old.home != opening_->needs.home) continue;
      self_.ask(session_->rpc, Call{codex::delete_thread(old.id)},
                [this, id = old.id](const Result<RawJson>& reply) {
                  if (!reply.ok() && !codex::is_thread_missing(reply.error())) return;
                  journal().submit(
                      [key = session_->key, id](io::Store& store) {
                        return store.forget_thread(key, id), Done{};
                      },
                      [](const auto&) {});
                });
    }
  }

  void remember(const io::StoredThread& thread, io::Job then) {
    store([key = session_->key, thread](io::Store& store) { store.put_thread(key, thread); },
          std::move(then));
  }

  void store(std::function<void(io::Store&)> work, io::Job then) {
    journal().submit([work = std::move(work)](io::Store& store) { return work(store), Done{}; },
                     self_.callback(next([then = std::move(then)](Done) { then(); })));
  }

  OpenedThread opened(std::string id, bool is_blank = false) {
    return {std::move(id), is_blank, std::move(opening_->past.notice),
            std::move(opening_->past.continuation), std::move(opening_->model)};
  }

  void hand_over(OpenedThread thread) {
    const auto& given = opening_->choices->given;
    if (given.backend == Backend::exec || reviewer_of(given) != Reviewer::model)
      return finish(std::move(thread));
    self_.ask(session_->rpc, Call{codex::enlist_reviewer(thread.id)},
              next([this, thread](const RawJson&) { finish(thread); }));
  }

  void finish(Result<OpenedThread> result) {
    opening_->promise.deliver(std::move(result));
    opening_.reset();
  }

  io::Journal& journal() { return session_->services.journal; }

  Self& self_;
  SessionHandle session_;
  bool is_new_;  ///< There is nothing to recall yet.
  std::shared_ptr<const io::RelayAccess> relay_;
  std::unique_ptr<Opening> opening_;  ///< The turn actor asks for one at a time.
};

}  // namespace

caf::actor spawn_thread(caf::actor_system& system, SessionHandle session, bool is_new) {
  return spawn<Thread>(system, std::move(session), is_new);
}

}  // namespace drover
