#include "analyzer/formats/profiler/event_stream.hpp"

#include <zlib.h>

#include <algorithm>
#include <array>
#include <memory>
#include <utility>

#include "analyzer/formats/profiler/trace_limits.hpp"
#include "core/error.hpp"
#include "core/text.hpp"

namespace lockstep::profiler {
namespace {

/// A batch and simdjson's tables for it should fit the processor's cache.
constexpr std::size_t batch_bytes = 128 * std::size_t{1024};
constexpr std::size_t sniffed_bytes = 256 * std::size_t{1024};
constexpr std::string_view utf8_mark = "\xef\xbb\xbf";
constexpr std::string_view blanks = " \t\r\n";

/// A file's text from some point on. zlib reads a file that is not gzipped as it is.
class TextWindow {
 public:
  explicit TextWindow(const fs::path& path) : path_(path), file_(gzopen(path.c_str(), "rbe"), gzclose) {
    if (!file_) throw InputError("{}: cannot be read: {}", path_, system_message());
    gzbuffer(file_.get(), batch_bytes / 4);
  }

  /// simdjson may read a little past the end of this.
  std::string_view text() const { return std::string_view(buffer_).substr(begin_, end_ - begin_); }
  char* data() { return buffer_.data() + begin_; }
  void drop(std::size_t bytes) { begin_ += bytes; }
  std::uint64_t offset() const { return dropped_ + begin_; }

  /// Appends up to `bytes` to the text. False at the end of the file.
  bool extend(std::size_t bytes) {
    std::copy(buffer_.begin() + begin_, buffer_.begin() + end_, buffer_.begin());
    dropped_ += begin_;
    end_ -= std::exchange(begin_, 0);
    buffer_.resize(std::max(buffer_.size(), end_ + bytes + simdjson::SIMDJSON_PADDING));
    const int got = gzread(file_.get(), buffer_.data() + end_, static_cast<unsigned>(bytes));
    if (got > 0) end_ += got;
    // Some releases of zlib forget an error at the next read.
    if (gzip_status_ == Z_OK) gzerror(file_.get(), &gzip_status_);
    return got > 0;
  }

  /// Throws unless zlib reached the end of a sound file.
  void check_gzip() const {
    if (gzip_status_ == Z_BUF_ERROR) refuse_as_truncated();
    if (gzip_status_ == Z_ERRNO) throw InputError("{}: cannot be read: {}", path_, system_message());
    if (gzip_status_ != Z_OK) throw InputError("{}: its gzip data is damaged; copy the file again", path_);
  }

  [[noreturn]] void refuse_as_truncated() const {
    throw InputError(
        "{}: the trace is truncated: it ends after {} bytes of JSON. The job may have been stopped while the "
        "profiler wrote it, or a copy was cut short; copy it again, or profile again",
        path_, dropped_ + end_);
  }

  const std::string& path() const { return path_; }

 private:
  std::string path_;
  std::unique_ptr<gzFile_s, int (*)(gzFile)> file_;
  std::string buffer_;
  std::size_t begin_ = 0;
  std::size_t end_ = 0;
  std::uint64_t dropped_ = 0;
  int gzip_status_ = Z_OK;
};

/// The length of the JSON value that `text` begins with, by its brackets and quotes alone. Nothing if it goes
/// on past the end.
std::optional<std::size_t> value_length(std::string_view text) {
  std::size_t depth = 0;
  bool in_string = false;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const char next = text[at];
    if (in_string) {
      if (next == '\\') ++at;
      in_string = next != '"';
      if (!in_string && depth == 0) return at + 1;
    } else if (next == '"') {
      in_string = true;
    } else if (next == '{' || next == '[') {
      ++depth;
    } else if (next == '}' || next == ']' || next == ',') {
      if (depth == 0) return at;
      if (next != ',' && --depth == 0) return at + 1;
    }
  }
  return std::nullopt;
}

/// The place of the comma in the last `}, {`, which is most likely between two events.
std::optional<std::size_t> last_comma_between_objects(std::string_view text) {
  for (std::size_t open = text.rfind('{'); open != std::string_view::npos && open > 0;
       open = text.rfind('{', open - 1)) {
    const std::size_t comma = text.find_last_not_of(blanks, open - 1);
    if (comma == std::string_view::npos || comma == 0 || text[comma] != ',') continue;
    const std::size_t close = text.find_last_not_of(blanks, comma - 1);
    if (close != std::string_view::npos && text[close] == '}') return comma;
  }
  return std::nullopt;
}

class EventStream {
 public:
  EventStream(const fs::path& path, const std::function<void(simdjson::dom::object)>& on_event)
      : window_(path), on_event_(on_event) {}

  std::optional<Json> read() {
    window_.extend(batch_bytes);
    if (window_.text().starts_with(utf8_mark)) window_.drop(utf8_mark.size());
    // Before version 1.9, a trace was the bare list of events.
    peek() == '[' ? read_events() : read_members();
    if (skip_blanks()) refuse("there is more text after the end of the trace");
    window_.check_gzip();
    return has_events_ ? std::optional<Json>(std::move(members_)) : std::nullopt;
  }

 private:
  void read_members() {
    expect('{');
    while (peek() != '}') {
      if (peek() != '"') refuse("a member has no name");
      const std::string key(take_value());
      expect(':');
      if (key == R"("traceEvents")" && peek() == '[') {
        read_events();
      } else {
        const std::string_view value = take_value();
        // The others are logs and users' notes, and a fault in those is no reason to lose the trace.
        if (std::ranges::count(wanted_members, key) > 0) {
          members_[key.substr(1, key.size() - 2)] =
              parse_json(repaired_json(value), fmt::format("{}: its {}", window_.path(), key));
        }
      }
      if (peek() != '}') expect(',');
    }
    expect('}');
  }

  /// The window begins at the bracket or the comma before the next event.
  void read_events() {
    has_events_ = true;
    for (std::uint64_t singly_until = 0;;) {
      if (window_.offset() >= singly_until) {
        if (window_.text().size() < batch_bytes / 2) window_.extend(batch_bytes);
        if (read_batch()) continue;
        singly_until = window_.offset() + window_.text().size();
      }
      window_.drop(1);
      if (peek() == ']') break;
      read_single_event();
      if (peek() == ']') break;
      if (peek() != ',') refuse("a comma is missing between two events");
    }
    expect(']');
  }

  /// Makes a list of the window's whole events, in place, and parses it at once. Where they end is a guess,
  /// but a list that ends inside an event is not JSON, so a wrong guess only makes this return false.
  bool read_batch() {
    const std::optional<std::size_t> comma = last_comma_between_objects(window_.text());
    if (!comma) return false;
    char* const text = window_.data();
    text[0] = '[';
    text[*comma] = ']';
    simdjson::dom::array events;
    const bool parsed = parser_.parse(text, *comma + 1, false).get(events) == simdjson::SUCCESS;
    text[*comma] = ',';
    if (!parsed) return false;
    for (const simdjson::dom::element event : events) deliver(event);
    window_.drop(*comma);
    return true;
  }

  void read_single_event() {
    const std::uint64_t offset = window_.offset();
    const std::string_view text = take_value();
    simdjson::dom::element event;
    if (parser_.parse(text.data(), text.size(), false).get(event) != simdjson::SUCCESS) {
      const std::string mended = repaired_json(text);
      if (parser_.parse(mended.data(), mended.size(), true).get(event) != simdjson::SUCCESS) {
        throw InputError("{}: the event at byte {} is not valid JSON, so the trace is damaged; profile again",
                         window_.path(), offset);
      }
    }
    deliver(event);
  }

  void deliver(simdjson::dom::element event) {
    simdjson::dom::object fields;
    if (event.get(fields) != simdjson::SUCCESS) refuse("an event is not an object");
    on_event_(fields);
  }

  /// The text stays valid until the window is next extended.
  std::string_view take_value() {
    peek();
    for (;;) {
      const std::string_view text = window_.text();
      const std::optional<std::size_t> length = value_length(text);
      if (length.value_or(text.size()) > limits::trace_value_bytes) {
        refuse(fmt::format("a value is longer than {} MiB, or its brackets or quotes do not close",
                           limits::trace_value_bytes / limits::mebibyte));
      }
      if (length) {
        window_.drop(*length);
        return text.substr(0, *length);
      }
      if (!window_.extend(std::max(batch_bytes, text.size()))) refuse_at_end();
    }
  }

  /// False if nothing else is left.
  bool skip_blanks() {
    for (;;) {
      window_.drop(std::min(window_.text().find_first_not_of(blanks), window_.text().size()));
      if (!window_.text().empty()) return true;
      if (!window_.extend(batch_bytes)) return false;
    }
  }

  char peek() {
    if (!skip_blanks()) refuse_at_end();
    return window_.text().front();
  }

  void expect(char wanted) {
    if (peek() != wanted) refuse(fmt::format("a '{}' is missing", wanted));
    window_.drop(1);
  }

  [[noreturn]] void refuse_at_end() const {
    window_.check_gzip();
    window_.refuse_as_truncated();
  }

  [[noreturn]] void refuse(std::string_view problem) const {
    throw InputError("{}: near byte {}, {}, so the trace is damaged; profile again", window_.path(),
                     window_.offset(), problem);
  }

  static constexpr std::array<std::string_view, 7> wanted_members = {
      R"("distributedInfo")", R"("deviceProperties")", R"("baseTimeNanoseconds")", R"("host_name")",
      R"("record_shapes")",   R"("with_stack")",       R"("profile_memory")"};

  TextWindow window_;
  const std::function<void(simdjson::dom::object)>& on_event_;
  simdjson::dom::parser parser_;
  Json members_ = Json::object();
  bool has_events_ = false;
};

bool holds_any(std::string_view text, std::initializer_list<std::string_view> words) {
  return std::ranges::any_of(words, [&](std::string_view word) { return text.find(word) != text.npos; });
}

bool begins_as_trace(std::string_view text) {
  // A file that was cut short within its head has only the first kind of mark.
  if (holds_any(text, {R"("schemaVersion")"}) && holds_any(text, {R"("deviceProperties")"})) return true;
  return holds_any(text, {R"("traceEvents")", R"("ph")", R"("distributedInfo")"}) &&
         holds_any(text, {R"("schemaVersion")", R"("distributedInfo")", R"("deviceProperties")", "aten::",
                          "ProfilerStep#", R"("cpu_op")", R"("user_annotation")", R"("python_function")",
                          R"("cuda_runtime")", R"("kernel")", R"("Kernel")", R"("CPU functions")"});
}

}  // namespace

bool looks_like_profiler_trace(const fs::path& path) {
  std::error_code ignored;
  // The profiler makes its file before it writes to it, so a job that was killed can leave an empty one.
  if (!fs::is_regular_file(path, ignored) ||
      (read_start(path, 1).empty() && !path.string().ends_with(".pt.trace.json")))
    return false;
  TextWindow window(path);
  window.extend(64);
  const bool is_utf16 = window.text().starts_with("\xff\xfe") || window.text().starts_with("\xfe\xff");
  const std::size_t first = window.text().find_first_not_of(" \t\r\n\xef\xbb\xbf");
  const bool is_json =
      first != std::string_view::npos && holds_any(window.text().substr(first, 1), {"{", "["});
  if (is_json || is_utf16) window.extend(sniffed_bytes);
  if (is_utf16 && begins_as_trace(decode_fragment(window.text())))
    throw InputError("{}: the trace was saved again as UTF-16; use the profiler's own file", path.string());
  if (is_json && begins_as_trace(window.text())) return true;
  // Too little is left of such a file to tell by its content, but it should not be passed over in silence.
  const std::string name = path.filename();
  if (name.ends_with(".json.gz")) window.check_gzip();
  if (name.ends_with(".pt.trace.json") && !value_length(trim(window.text())) &&
      window.text().size() < sniffed_bytes)
    window.refuse_as_truncated();
  return false;
}

std::optional<Json> stream_events(const fs::path& path,
                                  const std::function<void(simdjson::dom::object)>& on_event) {
  return EventStream(path, on_event).read();
}

}  // namespace lockstep::profiler
