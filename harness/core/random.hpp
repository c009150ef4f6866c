#pragma once

#include <cstdint>
#include <initializer_list>
#include <utility>
#include <vector>

namespace lockstep {

/// What a random stream is for. Each purpose draws from its own, so that one cannot shift another.
enum class Purpose : std::uint8_t { shuffle, augment, synthetic, model, aggregate, sampling };

/// SplitMix64, keyed by a list of numbers. The standard distributions differ between standard
/// libraries, and a seed has to mean the same on every host.
class Random {
 public:
  Random(Purpose purpose, std::initializer_list<std::int64_t> key) : state_(static_cast<unsigned>(purpose)) {
    for (const std::int64_t part : key) state_ = next() ^ static_cast<std::uint64_t>(part);
  }

  std::uint64_t next() {
    std::uint64_t value = state_ += 0x9e3779b97f4a7c15U;
    value = (value ^ (value >> 30U)) * 0xbf58476d1ce4e5b9U;
    value = (value ^ (value >> 27U)) * 0x94d049bb133111ebU;
    return value ^ (value >> 31U);
  }

  /// In [0, 1).
  double uniform() { return static_cast<double>(next() >> 11U) * 0x1p-53; }

  /// In [0, count).
  template <class Integer>
  Integer below(Integer count) {
    return static_cast<Integer>(next() % static_cast<std::uint64_t>(count));
  }

  template <class T>
  void shuffle(std::vector<T>& items) {
    for (std::size_t left = items.size(); left > 1; --left) std::swap(items[left - 1], items[below(left)]);
  }

 private:
  std::uint64_t state_;
};

}  // namespace lockstep
