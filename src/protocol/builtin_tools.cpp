#include "protocol/builtin_tools.h"

#include <algorithm>
#include <array>
#include <string>

namespace reprise {
namespace {

constexpr std::array kBuiltinTools = {
    BuiltinTool{"shell", "action", "Runs shell commands, one after the other.",
                R"({"type": "object", "required": ["commands"], "properties": {
                    "commands": {"type": "array", "items": {"type": "string"}, "minItems": 1},
                    "timeout_ms": {"type": "integer"}}})"},
    BuiltinTool{"local_shell", "action", "Runs a program, given as its name and its arguments.",
                R"({"type": "object", "required": ["type", "command", "env"], "properties": {
                    "type": {"type": "string", "enum": ["exec"]},
                    "command": {"type": "array", "items": {"type": "string"}, "minItems": 1},
                    "env": {"type": "object", "additionalProperties": {"type": "string"}},
                    "working_directory": {"type": "string"},
                    "timeout_ms": {"type": "integer"}}})"},
    BuiltinTool{"apply_patch", "operation",
                "Creates, updates or deletes a file. To create one, start each line of diff with "
                "+. To update one, start each hunk with a line @@, and its lines with a space to "
                "keep, - to remove or + to add them. To delete one, leave diff empty.",
                R"({"type": "object", "required": ["type", "path", "diff"], "properties": {
                    "type": {"type": "string", "enum": ["create_file", "update_file", "delete_file"]},
                    "path": {"type": "string"},
                    "diff": {"type": "string"}}})"},
    BuiltinTool{"bash", "", "Runs a command in a bash session that lasts, or restarts the session.",
                R"({"type": "object", "properties": {
                    "command": {"type": "string"},
                    "restart": {"type": "boolean"}}})"},
    BuiltinTool{"text_editor", "",
                "Views a file or folder, creates a file from file_text, or replaces the one "
                "occurrence of old_str in a file with new_str.",
                R"({"type": "object", "required": ["command", "path"], "properties": {
                    "command": {"type": "string", "enum": ["view", "create", "str_replace"]},
                    "path": {"type": "string"},
                    "view_range": {"type": "array", "items": {"type": "integer"}, "minItems": 2, "maxItems": 2},
                    "file_text": {"type": "string"},
                    "old_str": {"type": "string"},
                    "new_str": {"type": "string"}}})"},
    BuiltinTool{"memory", "",
                "Keeps notes between conversations, as files in the folder /memories. Look there "
                "before you start a task. Every command takes path, but rename takes old_path and "
                "new_path. create takes file_text, str_replace takes old_str and new_str, and "
                "insert takes insert_line and insert_text.",
                R"({"type": "object", "required": ["command"], "properties": {
                    "command": {"type": "string",
                                "enum": ["view", "create", "str_replace", "insert", "delete", "rename"]},
                    "path": {"type": "string"},
                    "view_range": {"type": "array", "items": {"type": "integer"}, "minItems": 2, "maxItems": 2},
                    "file_text": {"type": "string"},
                    "old_str": {"type": "string"},
                    "new_str": {"type": "string"},
                    "insert_line": {"type": "integer"},
                    "insert_text": {"type": "string"},
                    "old_path": {"type": "string"},
                    "new_path": {"type": "string"}}})"},
};

}  // namespace

// An item of Responses has typed fields, so its client cannot take arguments that do not fit.
Tool BuiltinTool::as_function() const {
  return {.name = std::string(type),
          .description = std::string(description),
          .parameters = parse_json(schema),
          .strict = !arguments_key.empty()};
}

const BuiltinTool* find_builtin(std::string_view type) {
  const auto found =
      std::ranges::find(kBuiltinTools, type.substr(0, type.find("_20")), &BuiltinTool::type);
  return found == kBuiltinTools.end() ? nullptr : &*found;
}

const BuiltinTool* builtin_behind(const Tool& function) {
  const BuiltinTool* builtin = find_builtin(function.name);
  return builtin != nullptr && function.description == builtin->description ? builtin : nullptr;
}

}  // namespace reprise
