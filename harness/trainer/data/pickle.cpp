#include "trainer/data/pickle.hpp"

#include <algorithm>
#include <numeric>

#include "core/error.hpp"
#include "core/unpickler.hpp"

namespace lockstep {
namespace {

constexpr PickleKind cifar_pickle{"a CIFAR pickle",
                                  "use the binary version, which scripts/fetch-data downloads"};

using Shape = std::vector<std::int64_t>;

/// Python 3 writes bytes in protocols 0 to 2 as a call that encodes text as Latin-1.
std::string pickled_bytes(const Pickled& value) {
  if (!value.is_call_of("encode")) return std::string(value.text);
  const std::string_view utf8 = value[1][0].text;
  std::string bytes;
  for (std::size_t at = 0; at < utf8.size(); ++at) {
    const unsigned lead = static_cast<std::uint8_t>(utf8[at]);
    const bool two_bytes = lead >= 0x80 && at + 1 < utf8.size();
    bytes +=
        static_cast<char>(two_bytes ? (lead << 6U) | (static_cast<std::uint8_t>(utf8[++at]) & 0x3fU) : lead);
  }
  return bytes;
}

Shape pickled_numbers(const Pickled& sequence) {
  Shape numbers;
  for (const Pickled* item : sequence.items) numbers.push_back(item->number);
  return numbers;
}

/// A NumPy array or scalar. Its type is empty if the value is neither, or does not add up.
struct NumpyArray {
  std::string_view type = {};  ///< Such as "u1" or "i8".
  bool big_endian = false;
  Shape shape = {};
  Shape strides = {};  ///< In items.
  std::string bytes = {};
};

NumpyArray numpy_array(const Pickled& value) {
  const Pickled* dtype = &value[1][0];
  NumpyArray array;
  bool column_major = false;
  if (value.is_call_of("scalar")) {
    array.bytes = pickled_bytes(value[1][1]);
  } else if (value.is_call_of(
                 "_reconstruct")) {  // Its state is (version, shape, dtype, is column-major, bytes).
    const Pickled& state = value[2];
    array = {.shape = pickled_numbers(state[1]), .bytes = pickled_bytes(state[4])};
    dtype = &state[2];
    column_major = state[3].number != 0;
  } else if (value.is_call_of("_frombuffer")) {  // Its arguments are (bytes, dtype, shape, order, axes).
    array = {.shape = pickled_numbers(value[1][2]), .bytes = pickled_bytes(value[1][0])};
    dtype = &value[1][1];
    column_major = value[1][3].text == "F";
  }
  const std::string_view type = (*dtype)[1][0].text;
  if (type.size() != 2 || type[1] < '1' || type[1] > '8' || array.shape.size() > 4) return {};
  std::int64_t count = 1;
  array.strides.resize(array.shape.size());
  for (std::size_t step = 0; step < array.shape.size(); ++step) {
    const std::size_t axis = column_major ? step : array.shape.size() - 1 - step;
    if (array.shape[axis] < 1 || array.shape[axis] > std::ssize(array.bytes) / count) return {};
    array.strides[axis] = std::exchange(count, count * array.shape[axis]);
  }
  if (count * (type[1] - '0') != std::ssize(array.bytes)) return {};
  // A transposed array is written as it lies in memory, with the order of its axes.
  if (const Shape axes = pickled_numbers(value[1][4]); value.is_call_of("_frombuffer") && !axes.empty()) {
    Shape in_order(array.shape.size());
    std::iota(in_order.begin(), in_order.end(), 0);
    if (!std::ranges::is_permutation(axes, in_order)) return {};
    const Shape shape = array.shape;
    const Shape strides = array.strides;
    for (std::size_t axis = 0; axis < axes.size(); ++axis) {
      array.shape[axis] = shape[axes[axis]];
      array.strides[axis] = strides[axes[axis]];
    }
  }
  array.type = type;
  array.big_endian = (*dtype)[2][1].text == ">";
  return array;
}

/// Empty unless the array holds images as rows of 3072 bytes, as 3x32x32 or as 32x32x3.
std::string planar_images(const NumpyArray& array) {
  if (array.type != "u1" || array.shape.empty()) return "";
  const Shape image(array.shape.begin() + 1, array.shape.end());
  const Shape& strides = array.strides;
  Shape steps;  // From one colour, row and column to the next.
  if (image == Shape{3072}) steps = {1024 * strides[1], 32 * strides[1], strides[1]};
  if (image == Shape{3, 32, 32}) steps = {strides[1], strides[2], strides[3]};
  if (image == Shape{32, 32, 3}) steps = {strides[3], strides[1], strides[2]};
  if (steps.empty()) return "";
  if (strides[0] == 3072 && steps == Shape{1024, 32, 1}) return array.bytes;
  std::string planes(array.bytes.size(), '\0');
  for (std::int64_t at = 0; at < std::ssize(planes); ++at)
    planes[at] = array.bytes[at / 3072 * strides[0] + at / 1024 % 3 * steps[0] + at / 32 % 32 * steps[1] +
                             at % 32 * steps[2]];
  return planes;
}

/// Appends a number, or those of an array with one to a row. Returns whether the value is such.
bool append_labels(const Pickled& value, std::vector<std::int64_t>& labels) {
  if (value.kind == Pickled::Kind::number) {
    labels.push_back(value.number);
    return true;
  }
  const NumpyArray array = numpy_array(value);
  if (!array.type.starts_with('i') && !array.type.starts_with('u')) return false;
  const std::size_t size = array.type[1] - '0';
  for (std::size_t at = 0; at < array.bytes.size(); at += size) {
    std::string item = array.bytes.substr(at, size);
    if (array.big_endian) std::ranges::reverse(item);
    labels.push_back(little_endian(item, array.type[0] == 'i'));
  }
  return std::ssize(array.bytes) ==
         static_cast<std::int64_t>(size) * (array.shape.empty() ? 1 : array.shape[0]);
}

}  // namespace

PickledBatch parse_pickled_batch(std::string_view bytes, std::string_view labels_key,
                                 const std::string& place) {
  PickledValues storage;
  const Pickled& batch = unpickle(bytes, place, cifar_pickle, storage);
  const auto entry = [&](std::string_view key) -> const Pickled& {
    const bool ordered = batch.is_call_of("OrderedDict");
    for (std::size_t at = ordered ? 2 : 0;
         (ordered || batch.kind == Pickled::Kind::dict) && at + 1 < batch.items.size(); at += 2) {
      if ((batch[at].is_call_of("encode") ? batch[at][1][0] : batch[at]).text == key) return batch[at + 1];
    }
    cifar_pickle.refuse(place, fmt::format("no '{}'", key));
  };

  PickledBatch result{planar_images(numpy_array(entry("data"))), {}};
  if (result.pixels.empty())
    cifar_pickle.refuse(place, "data that is not an array of 32x32 colour images in bytes");
  const Pickled& labels = entry(labels_key);
  // One at a time, since a list could name the same large array a million times.
  const auto append_one = [&](const Pickled* label) {
    const std::size_t before = result.labels.size();
    return append_labels(*label, result.labels) && result.labels.size() == before + 1;
  };
  if (labels.kind == Pickled::Kind::sequence ? !std::ranges::all_of(labels.items, append_one)
                                             : !append_labels(labels, result.labels))
    cifar_pickle.refuse(place, "labels that are not whole numbers");
  return result;
}

}  // namespace lockstep
