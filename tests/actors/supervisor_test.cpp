#include <support/simulation.hpp>

using namespace drover;
using namespace drover::test;

namespace {

/// Notes its start and its end, and fails on any message.
class Probe {
 public:
  Probe(Self& self, Strings* log, std::string name)
      : self_(self), log_(*log), name_(std::move(name)) {
    log_.push_back("start " + name_);
  }
  Probe(const Probe&) = delete;
  Probe& operator=(const Probe&) = delete;
  ~Probe() { log_.push_back("end " + name_); }

  static caf::behavior make_behavior() {
    return {[](Done) { throw std::runtime_error("a planned failure"); }};
  }

  void stop() {
    if (name_ != "stubborn") self_.quit();
  }

 private:
  Self& self_;
  Strings& log_;
  std::string name_;
};

struct Tree : VirtualTime {
  Tree() = default;
  Tree(const Tree&) = delete;
  Tree& operator=(const Tree&) = delete;
  virtual ~Tree() {
    ask_to_stop(supervisor);
    advance(1min);
  }

  void grow(const Strings& names, Restart restart) {
    for (const auto& name : names) {
      children.push_back(
          {name, [this, name](caf::actor_system& home) { return spawn<Probe>(home, &log, name); },
           restart});
    }
    supervisor = spawn_supervisor(system_, children);
    run();
    log.clear();
  }

  void crash(std::size_t child) {
    tell(children.at(child).address, Done{});
    run();
  }

  Strings log;
  std::vector<ChildSpec> children;
  caf::actor supervisor;
};

}  // namespace

TEST_CASE_METHOD(Tree, "children stop in reverse order, and are killed at their deadline") {
  grow({"a", "stubborn", "c"}, Restart::on_failure);
  ask_to_stop(supervisor);
  advance(5s - 1ms);
  CHECK(log == Strings{"end c"});
  advance(1ms);
  CHECK(log == Strings{"end c", "end stubborn", "end a"});
}

TEST_CASE_METHOD(Tree, "a failed child restarts with a growing delay, until its budget is spent") {
  grow({"a", "b"}, Restart::on_failure);
  for (Duration delay = 50ms; delay <= 800ms; delay *= 2) {
    crash(1);
    advance(delay - 1ms);
    CHECK(log.back() == "end b");
    advance(1ms);
    CHECK(log.back() == "start b");
  }
  const bool calm_since = GENERATE(false, true);
  if (calm_since) advance(restart_window + 1s);
  crash(1);
  advance(1s);
  CHECK(log.back() == (calm_since ? "start b" : "end a"));
}

TEST_CASE_METHOD(Tree, "the policy decides whether siblings end too") {
  const auto restart = GENERATE(Restart::essential, Restart::never);
  grow({"a", "b"}, restart);
  crash(0);
  advance(1min);
  CHECK(log == (restart == Restart::essential ? Strings{"end a", "end b"} : Strings{"end a"}));
}

TEST_CASE_METHOD(Tree, "no child outlives a killed supervisor") {
  grow({"a", "stubborn"}, Restart::on_failure);
  caf::anon_send_exit(supervisor, caf::exit_reason::kill);
  run();
  CHECK(log == Strings{"end a", "end stubborn"});
}
