#include <drover/actors/protocol.hpp>
#include <drover/actors/steps.hpp>
#include <drover/codex/requests.hpp>
#include <drover/codex/server_requests.hpp>
#include <drover/launch/homes.hpp>
#include <drover/launch/reviewer_threads.hpp>
#include <drover/supervisors/tree.hpp>

namespace drover {
namespace {

struct Doomed {
  io::SessionKey key{};
  io::Ownership ownership;  ///< Null if there is nothing to remove.
  std::set<std::string> homes;
  std::vector<io::StoredThread> shared_threads;  ///< In homes that other sessions use too.
  std::set<std::string> reviewed;  ///< Threads for which Codex's reviewer has had one of its own.
};

Doomed doom(io::Store& store, const Settings& settings, const Erase& request) {
  const auto key = store.find(request.session);
  if (!key) return {};
  if (request.if_unused_since) {
    const auto session = store.describe(request.session);
    if (session.open || session.unfinished_turns > 0 || session.updated >= request.if_unused_since)
      return {};
  }
  Doomed doomed{*key, store.own(request.session)};
  for (auto& thread : store.threads(*key)) {
    doomed.homes.insert(thread.home);
    std::error_code absent;
    if (!launch::is_own_home(request.session, thread.home) &&
        std::filesystem::exists(launch::home_at(settings, thread.home).files, absent)) {
      doomed.shared_threads.push_back(std::move(thread));
    }
  }
  if (doomed.shared_threads.empty()) return doomed;
  store.scan(*key, 0, Native::type, [&](const Event& event) {
    if (const auto* native = event.as<Native>(); native->method == codex::review_started)
      doomed.reviewed.insert(JsonView(native->params.text)["threadId"].text());
    return true;
  });
  return doomed;
}

/// Destroys one session: its threads, then its homes, and last the journal's record, by which an
/// attempt that fails can be repeated.
class Eraser : public Steps<Eraser> {
 public:
  Eraser(Self& self, const Services* services) : self_(self), services_(*services) {}
  Eraser(const Eraser&) = delete;
  Eraser& operator=(const Eraser&) = delete;

  ~Eraser() {
    if (helpers_) ask_to_stop(helpers_);
    if (context_) context_->turn.set({});
  }

  caf::behavior make_behavior() {
    return {
        [this](const Erase& request) {
          promise_.emplace(self_.promise<Erase>());
          session_ = request.session;
          services_.journal.submit(
              [settings = &services_.settings, request](io::Store& store) {
                return doom(store, *settings, request);
              },
              self_.callback(next([this](Doomed& doomed) {
                doomed_ = std::move(doomed);
                doomed_.ownership ? find_reviewer_threads() : finish(false);
              })));
        },
        [](const Inbound&) {},
        [](HostRetiring) {},
        [this](const LeaseLost&) {
          if (std::exchange(between_threads_, false)) delete_next_thread();
        },
    };
  }

  void give_up(const Error& error) { finish(error); }

 private:
  void find_reviewer_threads() {
    if (doomed_.reviewed.empty()) return delete_next_thread();
    self_.offload(
        services_.blocking,
        [settings = &services_.settings, own = doomed_.shared_threads,
         reviewed = doomed_.reviewed] {
          auto all = own;
          for (const auto& thread : own) {
            const auto home = launch::home_at(*settings, thread.home).files;
            for (auto& id : launch::reviewer_threads(home, reviewed))
              all.push_back({std::move(id), thread.home});
          }
          return all;
        },
        next([this](std::vector<io::StoredThread>& all) {
          doomed_.shared_threads = std::move(all);
          delete_next_thread();
        }));
  }

  void delete_next_thread() {
    if (doomed_.shared_threads.empty()) return remove_data();
    const auto thread = doomed_.shared_threads.back();
    doomed_.shared_threads.pop_back();
    if (!context_) start_helpers();
    self_.ask(context_->process, TakeLease{{.home = thread.home, .shared = true, .upkeep = true}},
              next([this, id = thread.id](Done) {
                // It may be archived or gone already; the delete has the last word.
                self_.ask(context_->rpc, Call{codex::archive_thread(id)},
                          [this, id](const auto&) { delete_thread(id); });
              }));
  }

  void delete_thread(const std::string& id) {
    self_.ask(context_->rpc, Call{codex::delete_thread(id)}, [this](const Result<RawJson>& reply) {
      if (!reply.ok() && !codex::is_thread_missing(reply.error())) return give_up(reply.error());
      between_threads_ = true;
      tell(context_->process, DropLease{{ErrorCode::closed, "the thread is deleted"}});
    });
  }

  void start_helpers() {
    context_ =
        std::make_shared<const SessionContext>(SessionContext{services_, session_, doomed_.key});
    context_->turn.set(caf::actor(&self_));
    helpers_ = spawn_supervisor(
        self_.system(),
        {{.name = "process",
          .start = [context = context_](auto& home) { return spawn_process(home, context); },
          .restart = Restart::essential,
          .address = context_->process},
         {.name = "rpc",
          .start = [context = context_](auto& home) { return spawn_rpc(home, context); },
          .restart = Restart::essential,
          .address = context_->rpc}});
  }

  void remove_data() {
    self_.offload(
        services_.blocking,
        [settings = &services_.settings, session = session_, homes = doomed_.homes] {
          return launch::remove_homes(*settings, session, homes), Done{};
        },
        next([this](Done) {
          services_.journal.submit(
              [key = doomed_.key](io::Store& store) { return store.erase(key), Done{}; },
              self_.callback(next([this](Done) { finish(true); })));
        }));
  }

  void finish(Result<bool> result) {
    doomed_ = {};
    promise_->deliver(std::move(result));
    self_.quit();
  }

  Self& self_;
  const Services& services_;
  SessionId session_;
  std::optional<Promise<bool>> promise_;
  Doomed doomed_;
  SessionHandle context_;  ///< With a process and an rpc actor alone, for Codex to delete threads.
  caf::actor helpers_;
  bool between_threads_ = false;
};

}  // namespace

caf::actor spawn_eraser(caf::actor_system& system, const Services& services) {
  return spawn<Eraser>(system, &services);
}

}  // namespace drover
