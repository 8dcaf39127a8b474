#pragma once

// What runs below a keeper, as /proc shows it. See `keeper.cpp`.

#include <set>
#include <string>
#include <vector>

namespace drover::io {

/// Entries of an environment, as `NAME=value`, that tell who started a process.
struct Marks {
  std::set<std::string> ours;
  std::set<std::string> others;
};

std::vector<int> children_of(int process);

/// The private memory of the program that `keeper` runs, in bytes; 0 if it has ended.
std::size_t kept_memory(int keeper);

/// Ends each process below `keeper` that has one of our marks, or a parent with one. Blocks for up
/// to two seconds. False if one of them stays, or an orphan has nobody's mark.
bool end_strays(int keeper, const Marks& marks);

}  // namespace drover::io
