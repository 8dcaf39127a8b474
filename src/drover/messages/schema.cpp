#include <drover/messages/error.hpp>
#include <drover/messages/json_tree.hpp>
#include <drover/messages/schema.hpp>

#include <fmt/core.h>
// Room for a repeated group to match a megabyte, in blocks of 4 KiB that are taken as needed.
#define BOOST_REGEX_MAX_BLOCKS 65536

#include <boost/regex.hpp>
#include <valijson/adapters/boost_json_adapter.hpp>
#include <valijson/schema.hpp>
#include <valijson/schema_parser.hpp>
#include <valijson/validator.hpp>

#include <set>

using Adapter = valijson::adapters::BoostJsonAdapter;

// Valijson 1.0 matches `pattern` with std::regex, which recurses once per character: a long answer
// would overflow the stack. Boost's matcher does not, and gives up on runaway backtracking.
template <>
bool valijson::ValidationVisitor<Adapter>::visit(const PatternConstraint& constraint) {
  if (!m_target.isString()) return true;
  const std::string pattern(constraint.getPattern<std::string::allocator_type>());
  if (boost::regex_search(m_target.asString(), boost::regex(pattern), boost::match_single_line)) {
    return true;
  }
  if (m_results != nullptr) m_results->pushError(m_context, "It does not match " + pattern);
  return false;
}

namespace drover {
namespace {

/// Refuses what would make validation recurse without ever stepping into the value.
void check_no_loop(const json::value& root, const json::value& node,
                   std::set<const json::value*>& open, std::set<const json::value*>& cleared) {
  if (cleared.contains(&node)) return;
  if (!open.insert(&node).second) throw std::runtime_error("a $ref leads back to itself");
  if (open.size() > max_json_depth) throw std::runtime_error("its $ref chain is too long");
  if (const auto* list = node.if_array()) {
    for (const auto& item : *list) check_no_loop(root, item, open, cleared);
  } else if (const auto* object = node.if_object()) {
    for (const char* key : {"allOf", "anyOf", "oneOf", "not", "if", "then", "else"}) {
      if (const auto* part = object->if_contains(key)) check_no_loop(root, *part, open, cleared);
    }
    const auto* ref = object->if_contains("$ref");
    if (ref != nullptr && ref->is_string() && ref->as_string().starts_with('#')) {
      json::error_code error;
      const auto* target = root.find_pointer(ref->as_string().subview(1), error);
      if (target != nullptr) check_no_loop(root, *target, open, cleared);
    }
  }
  open.erase(&node);
  cleared.insert(&node);
}

void check_parts(const json::value& root, const json::value& node,
                 std::set<const json::value*>& cleared) {
  if (const auto* list = node.if_array()) {
    for (const auto& item : *list) check_parts(root, item, cleared);
  } else if (const auto* object = node.if_object()) {
    std::set<const json::value*> open;
    check_no_loop(root, node, open, cleared);
    for (const auto& member : *object) check_parts(root, member.value(), cleared);
  }
}

void compile(const RawJson& text, std::string_view what, valijson::Schema& schema) {
  const auto tree = parse_json(text.text, what);
  try {
    if (!tree.is_object()) throw std::runtime_error("it is not an object");
    std::set<const json::value*> cleared;
    check_parts(tree, tree, cleared);
    valijson::SchemaParser().populateSchema(Adapter(tree), schema);
  } catch (const std::exception& error) {
    throw Failure(ErrorCode::invalid_input,
                  fmt::format("{} is not a usable JSON Schema: {}", what, error.what()));
  }
}

}  // namespace

RawJson checked_schema(const RawJson& schema, std::string_view what) {
  valijson::Schema compiled;
  compile(schema, what, compiled);
  return compact_json(schema.text, what);
}

RawJson matching_schema(const RawJson& schema, std::string_view text, std::string_view what) {
  valijson::Schema compiled;
  compile(schema, "the schema", compiled);
  try {
    const auto value = parse_json(text, what);
    valijson::ValidationResults results;
    if (valijson::Validator().validate(compiled, Adapter(value), &results)) {
      return compact_json(text, what);
    }
    valijson::ValidationResults::Error first;
    results.popError(first);
    std::string place;
    for (const auto& step : first.context) place += step;
    throw std::runtime_error(
        fmt::format("{} does not match its schema at {}: {}", what, place, first.description));
  } catch (const std::exception& error) {
    throw Failure(ErrorCode::invalid_output, error.what());
  }
}

}  // namespace drover
