#include <drover/io/files.hpp>
#include <drover/io/strays.hpp>

#include <poll.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <fstream>
#include <thread>

namespace drover::io {
namespace {

using namespace std::chrono_literals;

constexpr auto interval = 5ms;
constexpr auto grace = 500ms;    // From SIGTERM to SIGKILL.
constexpr auto settling = 50ms;  // A process that is starting or exiting shows no environment.
constexpr auto patience = 2s;

fs::path proc_entry(int process, const char* name) {
  return fs::path("/proc") / std::to_string(process) / name;
}

int first_child(int process) {
  const auto children = children_of(process);
  return children.empty() ? 0 : children.front();
}

/// A process, held by a descriptor that cannot come to mean another when its id is recycled.
class Handle {
 public:
  explicit Handle(int id)
      : id_(id), descriptor_(static_cast<int>(syscall(SYS_pidfd_open, id, 0))) {}

  int id() const { return id_; }

  /// What /proc said of `id` before this holds was said of this process.
  bool runs() const {
    pollfd ended{descriptor_.get(), POLLIN, 0};
    return descriptor_.get() >= 0 && poll(&ended, 1, 0) == 0;
  }

  void signal(int number) const {
    syscall(SYS_pidfd_send_signal, descriptor_.get(), number, nullptr, 0);
  }

 private:
  int id_;
  File descriptor_;
};

int parent_of(int process) {
  std::ifstream in(proc_entry(process, "status"));
  constexpr std::string_view key = "PPid:";
  for (std::string line; std::getline(in, line);) {
    if (line.starts_with(key)) return std::stoi(line.substr(key.size()));
  }
  return 0;
}

enum class Whose : std::uint8_t { nobodys, ours, others };

Whose marked(int process, const Marks& marks) {
  std::ifstream in(proc_entry(process, "environ"));
  for (std::string entry; std::getline(in, entry, '\0');) {
    if (marks.ours.contains(entry)) return Whose::ours;
    if (marks.others.contains(entry)) return Whose::others;
  }
  return Whose::nobodys;
}

/// Finds our processes, and remembers them: a child with no mark is known only by its parent, who
/// may die first.
class Search {
 public:
  explicit Search(const Marks& marks) : marks_(marks) {}

  /// Tells whether there is an orphan that is nobody's.
  bool run(int keeper) {
    std::erase_if(found, [](const Handle& process) { return !process.runs(); });
    const Handle inner(first_child(keeper));
    const auto children = children_of(inner.id());
    bool unclaimed = false;
    for (const int child : children) {
      unclaimed |= !visit(child, inner, Whose::nobodys) && child != children.front();
    }
    return unclaimed;
  }

  std::vector<Handle> found;

 private:
  /// Tells whether the process is accounted for.
  bool visit(int id, const Handle& parent, Whose whose) {
    Handle process(id);
    const bool known = std::ranges::count(found, id, &Handle::id) > 0;
    if (known) whose = Whose::ours;
    if (whose == Whose::nobodys) whose = marked(id, marks_);
    if (whose == Whose::others) return true;
    const bool is_child = parent_of(id) == parent.id() && parent.runs();
    if (!process.runs()) return true;
    if (!is_child) return false;
    for (const int child : children_of(id)) visit(child, process, whose);
    if (whose == Whose::ours && !known) found.push_back(std::move(process));
    return whose == Whose::ours;
  }

  const Marks& marks_;
};

}  // namespace

std::vector<int> children_of(int process) {
  std::vector<int> children;
  std::error_code gone;
  for (fs::directory_iterator task(proc_entry(process, "task"), gone);
       !gone && task != fs::directory_iterator{}; task.increment(gone)) {
    std::ifstream in(task->path() / "children");
    for (int child = 0; in >> child;) children.push_back(child);
  }
  return children;
}

std::size_t kept_memory(int keeper) {
  std::ifstream in(proc_entry(first_child(first_child(keeper)), "statm"));
  std::size_t size = 0;
  std::size_t resident = 0;
  std::size_t shared = 0;
  in >> size >> resident >> shared;
  return (resident - shared) * static_cast<std::size_t>(getpagesize());
}

bool end_strays(int keeper, const Marks& marks) {
  Search search(marks);
  std::set<int> asked;
  auto quiet = 0ms;
  for (auto waited = 0ms; waited < patience; waited += interval) {
    // Twice, since one look can miss a process that is just then handed to the keeper.
    const bool unclaimed = search.run(keeper) || search.run(keeper);
    if (search.found.empty() && (!unclaimed || quiet >= settling)) return !unclaimed;
    quiet = search.found.empty() ? quiet + interval : 0ms;
    for (const auto& process : search.found) {
      if (waited >= grace) {
        process.signal(SIGKILL);
      } else if (asked.insert(process.id()).second) {
        process.signal(SIGTERM);
      }
    }
    std::this_thread::sleep_for(interval);
  }
  return false;
}

}  // namespace drover::io
