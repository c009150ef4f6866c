#include "config/keys.hpp"
#include "config/load.hpp"
#include "core/flags.hpp"
#include "core/process.hpp"
#include "tests/support/scratch.hpp"

namespace lockstep {
namespace {

Config config_from(const std::string& text, const Names& settings = {}) {
  return load_config(Scratch().write("c.yaml", text), flag_settings(settings));
}

TEST(Config, MistakesNameTheFileLineKeyAndNearestName) {
  const std::map<std::string, std::string> mistakes = {
      {"seed: 1\ntrain:\n  batch_sise: 8\n",
       "c.yaml:3: unknown key 'train.batch_sise'; did you mean 'train.batch_size'"},
      {"seed: 1\nseed: 2\n", "c.yaml:2: duplicate key 'seed'"},
      {"train:\n  epochs: 1\ntrain.epochs: 2\n", "duplicate key 'train.epochs'"},
      {"backend: glo\n", "did you mean 'gloo'"},
      {"train:\n  epochs: many\n", "c.yaml:2: train.epochs: takes a whole number"},
      {"train:\n  batch_size: 0\n", "out of range"},
      {"optimizer:\n  momentum: 0,9\n", "decimal point"},
      {"a: " + std::string(100, '[') + std::string(100, ']'), "nesting"},
      {"", "holds no keys"}};
  for (const auto& [text, message] : mistakes) EXPECT_THAT([&] { config_from(text); }, refused_with(message));
}

TEST(Config, UntidyFilesMeanWhatCleanOnesDo) {
  const std::string clean = "seed: 10\noptimizer:\n  learning_rate: 0.001\n";
  std::string utf16 = "\xff\xfe";
  for (const char c : clean) utf16 += {c, '\0'};
  for (const std::string& text :
       {"\xef\xbb\xbf" + clean, utf16,
        std::string("Seed: 0010\r\n\r\nOPTIMIZER:\r\n  Learning_Rate: 1e-3\r\n"),
        std::string("x-rate: &rate {learning_rate: '0.001'}\nseed: \"10\"\noptimizer:\n  <<: *rate\n")}) {
    EXPECT_EQ(flatten(config_from(text)), flatten(config_from(clean))) << text;
  }
}

TEST(Config, AliasesCannotMultiplyWithoutLimit) {
  std::string text = "x-0: &a0 [1, 1]\n";
  for (int level = 1; level < 40; ++level)
    text += fmt::format("x-{0}: &a{0} [*a{1}, *a{1}]\n", level, level - 1);
  EXPECT_THAT([&] { config_from(text); }, refused_with("limit"));
}

TEST(Config, WhatIsPrintedReadsBackTheSame) {
  const Config config = config_from("name: 'a: #b'\n", {R"(tags=["x, y", z])", "train.max_steps=7"});
  EXPECT_THAT(config.tags, testing::ElementsAre("x, y", "z"));
  EXPECT_EQ(flatten(config_from(to_yaml(config))), flatten(config));
}

TEST(Flags, DotsContinueASeries) {
  const auto counts = [](const std::string& text) {
    return Flags({.flags = {{"sizes", "N", ""}}}, {"--sizes", text}).counts("sizes", 9999);
  };
  EXPECT_THAT(counts("2,4,...,32"), testing::ElementsAre(2, 4, 8, 16, 32));
  EXPECT_THAT(counts("2,4,6,...,12"), testing::ElementsAre(2, 4, 6, 8, 10, 12));
  EXPECT_THAT([&] { counts("2,4,...,9"); }, refused_with("never comes to 9"));
}

TEST(Process, ArgumentsStayTextAndALimitEndsIt) {
  std::string output;
  const auto keep = [&](std::string_view text) { output += text; };
  EXPECT_EQ(run_process({.arguments = split_words("printf %s '$(id); a b'"), .on_output = keep}).status, 0);
  EXPECT_EQ(output, "$(id); a b");
  EXPECT_TRUE(run_process({.arguments = {"sleep", "600"}, .limit_s = 0.05}).timed_out);
}

}  // namespace
}  // namespace lockstep
