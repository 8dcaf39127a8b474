#include <drover/messages/error.hpp>
#include <drover/messages/json_tree.hpp>
#include <drover/messages/schema.hpp>

#include <fmt/core.h>
// Room for a repeated group to match a megabyte, in blocks of 4 KiB that are taken as needed.
#define BOOST_REGEX_MAX_BLOCKS 65536

#include <boost/locale/encoding_utf.hpp>
#include <boost/regex.hpp>
#include <valijson/adapters/boost_json_adapter.hpp>
#include <valijson/schema.hpp>
#include <valijson/schema_parser.hpp>
#include <valijson/validator.hpp>

#include <cmath>
#include <set>

using Adapter = valijson::adapters::BoostJsonAdapter;

// In Valijson 1.0.3 the visitor and the validator also have a type for patterns.
template <template <class> class Template>
std::type_identity<Template<Adapter>> visitor_of(valijson::Validator);
template <template <class, class> class Template, template <class> class Validator, class Patterns>
std::type_identity<Template<Adapter, Patterns>> visitor_of(Validator<Patterns>);
using Visitor = decltype(visitor_of<valijson::ValidationVisitor>(valijson::Validator()))::type;

namespace {

std::wstring code_points(const std::string& text) {
  return boost::locale::conv::utf_to_utf<wchar_t>(text);
}

/// As far as a decimal fraction can tell: 19.99 is a multiple of 0.01.
bool is_multiple(const Adapter& value, double divisor) {
  if (!value.isNumber()) return true;
  const double times = value.getNumber() / divisor;
  return std::abs(times - std::round(times)) <=
         4 * std::numeric_limits<double>::epsilon() * std::abs(times);
}

}  // namespace

// Valijson 1.0 matches `pattern` with std::regex, which recurses once per byte: a long answer
// would overflow the stack. Boost's matcher does not, and gives up on runaway backtracking.
template <>
bool Visitor::visit(const PatternConstraint& constraint) {
  if (!m_target.isString()) return true;
  const std::string pattern(constraint.getPattern<std::string::allocator_type>());
  if (boost::regex_search(code_points(m_target.asString()), boost::wregex(code_points(pattern)),
                          boost::match_single_line)) {
    return true;
  }
  if (m_results != nullptr) m_results->pushError(m_context, "It does not match " + pattern);
  return false;
}

template <>
bool Visitor::visit(const MultipleOfDoubleConstraint& constraint) {
  if (is_multiple(m_target, constraint.getDivisor())) return true;
  if (m_results != nullptr)
    m_results->pushError(m_context,
                         fmt::format("It is no multiple of {}", constraint.getDivisor()));
  return false;
}

template <>
bool Visitor::visit(const MultipleOfIntConstraint& constraint) {
  MultipleOfDoubleConstraint inexact;
  inexact.setDivisor(static_cast<double>(constraint.getDivisor()));
  const bool exact = m_target.isInteger() && constraint.getDivisor() > 0;
  if (!exact) return visit(inexact);
  if (m_target.getInteger() % constraint.getDivisor() == 0) return true;
  if (m_results != nullptr)
    m_results->pushError(m_context,
                         fmt::format("It is no multiple of {}", constraint.getDivisor()));
  return false;
}

// To JSON Schema, 1.0 and 1e20 are integers.
template <>
bool Visitor::visit(const TypeConstraint& constraint) {
  bool valid = false;
  constraint.applyToNamedTypes(ValidateNamedTypes(m_target, false, true, m_strictTypes, &valid));
  constraint.applyToNamedTypes([&](TypeConstraint::JsonType type) {
    valid |= type == TypeConstraint::kInteger && m_target.isDouble() &&
             std::trunc(m_target.getDouble()) == m_target.getDouble();
    return true;
  });
  if (!valid && m_results != nullptr) m_results->pushError(m_context, "It has the wrong type");
  return valid;
}

namespace drover {
namespace {

/// Valijson reads no integer past 2^63.
void widen_numbers(json::value& value) {
  if (value.is_uint64()) {
    value = static_cast<double>(value.get_uint64());
  } else if (auto* list = value.if_array()) {
    for (auto& item : *list) widen_numbers(item);
  } else if (auto* object = value.if_object()) {
    for (auto& member : *object) widen_numbers(member.value());
  }
}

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
    for (const auto& [key, part] : *object) {
      if (key == "pattern" && part.is_string())
        static_cast<void>(boost::wregex(code_points(std::string(part.as_string()))));
      const bool is_data = key == "const" || key == "enum" || key == "default" || key == "examples";
      if (key == "properties" && part.is_object()) {
        for (const auto& property : part.as_object()) check_parts(root, property.value(), cleared);
      } else if (!is_data) {
        check_parts(root, part, cleared);
      }
    }
  }
}

void compile(const RawJson& text, std::string_view what, valijson::Schema& schema) {
  auto tree = parse_json(text.text, what);
  widen_numbers(tree);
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
    auto value = parse_json(text, what);
    widen_numbers(value);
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
