#include "trainer/config/yaml.hpp"

#include <yaml-cpp/yaml.h>

#include <map>

#include "core/error.hpp"
#include "core/limits.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

class YamlConverter {
 public:
  explicit YamlConverter(std::string file) : file_(std::move(file)) {}

  YamlValue convert(const YAML::Node& node, int depth) {
    YamlValue value{.place = place(node.Mark())};
    // Aliases can multiply a small file into a huge tree, or into an endless one.
    if (depth > limits::nesting) {
      throw InputError("{}: more than {} levels of nesting, which is the limit", value.place,
                       limits::nesting);
    }
    text_bytes_ += node.IsScalar() ? node.Scalar().size() : 0;
    if (++nodes_ > limits::yaml_nodes || text_bytes_ > 16 * limits::yaml_bytes) {
      throw InputError("{}: expands beyond the limit of {} values or 16 MiB", file_, limits::yaml_nodes);
    }
    if (node.IsScalar()) {
      value.kind = YamlValue::Kind::scalar;
      value.text = node.Scalar();
    } else if (node.IsSequence()) {
      value.kind = YamlValue::Kind::list;
      for (const YAML::Node& item : node) value.children.push_back(convert(item, depth + 1));
    } else if (node.IsMap()) {
      value.kind = YamlValue::Kind::map;
      value.children = entries(node, depth);
    }
    return value;
  }

  std::string place(const YAML::Mark& mark) const {
    return mark.is_null() ? file_ : fmt::format("{}:{}", file_, mark.line + 1);
  }

 private:
  std::vector<YamlValue> entries(const YAML::Node& map, int depth) {
    std::vector<YamlValue> own;
    std::vector<YamlValue> merged;
    std::map<std::string, std::string> places;
    for (const auto& pair : map) {
      const YamlValue key = convert(pair.first, depth + 1);
      if (key.kind != YamlValue::Kind::scalar) throw InputError("{}: a key must be plain text", key.place);
      YamlValue entry = convert(pair.second, depth + 1);
      entry.key = lower(trim(key.text));
      entry.place = key.place;
      if (entry.key == "<<") {
        for (const YamlValue& source : entry.as_list()) {
          if (source.kind != YamlValue::Kind::map)
            throw InputError("{}: '<<' merges sections only", key.place);
          merged.insert(merged.end(), source.children.begin(), source.children.end());
        }
      } else if (const auto [first, fresh] = places.emplace(entry.key, key.place); fresh) {
        own.push_back(std::move(entry));
      } else {
        throw InputError("{}: duplicate key '{}', first given at {}; keep one", key.place, entry.key,
                         first->second);
      }
    }
    for (YamlValue& entry : merged) {
      if (places.emplace(entry.key, entry.place).second) own.push_back(std::move(entry));
    }
    return own;
  }

  std::string file_;
  std::size_t nodes_ = 0;
  std::size_t text_bytes_ = 0;
};

}  // namespace

std::vector<YamlValue> YamlValue::as_list() const {
  if (kind == Kind::list) return children;
  return kind == Kind::null ? std::vector<YamlValue>() : std::vector<YamlValue>{*this};
}

YamlValue read_yaml(const fs::path& path) {
  const std::string text = decode_text(read_file(path, limits::yaml_bytes), path.string());
  YamlConverter converter(path.string());
  try {
    YamlValue result{.place = path.string()};
    for (const YAML::Node& document : YAML::LoadAll(text)) {
      if (document.IsNull()) continue;
      if (result.kind != YamlValue::Kind::null) {
        throw InputError("{}: a second YAML document starts here; keep one to a file",
                         converter.place(document.Mark()));
      }
      result = converter.convert(document, 0);
    }
    return result;
  } catch (const YAML::Exception& error) {
    throw InputError("{}: not valid YAML: {}{}", converter.place(error.mark), printable(error.msg),
                     text.find("\n\t") == std::string::npos ? "" : " (indent with spaces, not tabs)");
  }
}

YamlValue flag_value(const std::string& key, const std::string& text, const std::string& flag) {
  YamlValue value{.key = lower(key), .place = flag};
  const bool is_map = value.key == "tags" && text.starts_with('{') && text.ends_with('}');
  if (is_map || (text.starts_with('[') && text.ends_with(']'))) {
    try {
      value.children = YamlConverter(flag).convert(YAML::Load(text), 0).children;
    } catch (const YAML::Exception& error) {
      throw InputError("{}: {}: not a valid {}: {}", flag, key, is_map ? "map" : "list",
                       printable(error.msg));
    }
    value.kind = is_map ? YamlValue::Kind::map : YamlValue::Kind::list;
  } else if (!text.empty() && text != "null" && text != "~") {
    value.kind = YamlValue::Kind::scalar;
    value.text = text;
  }
  return value;
}

}  // namespace lockstep
