#include "core/flags.hpp"
#include "core/home.hpp"
#include "core/process.hpp"
#include "tests/support/scratch.hpp"
#include "trainer/config/keys.hpp"
#include "trainer/config/load.hpp"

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

TEST(Config, NumbersArePrintedAsYaml11Has) {
  const std::string text = to_yaml(config_from("schedule.milestones: [1e-7, 0.5]\nname: \"a\\x7f\"\n"));
  EXPECT_THAT(text, testing::HasSubstr("epsilon: 1.0e-08\n"));
  EXPECT_THAT(text, testing::HasSubstr("milestones: [1.0e-07,0.5]\n"));
  EXPECT_THAT(text, testing::HasSubstr(R"(name: "a\u007f")"));
}

TEST(Config, KeysThatTheFirstReleaseLacksAreRecordedOnlyWhenSet) {
  EXPECT_FALSE(flatten(config_from("seed: 1")).contains("data.image_size"));
  EXPECT_THAT(to_yaml(config_from("seed: 1")), testing::HasSubstr("  image_size: null\n"));
  EXPECT_EQ(flatten(config_from("data.image_size: 224"))["data.image_size"], 224);
}

TEST(Config, CudaGraphsFalseIsTheSameCaseAsUnsetAndTrueNeedsTrainingOnAGpu) {
  const Json unset = flatten(config_from("seed: 1"));
  EXPECT_FALSE(unset.contains("cuda_graphs"));
  EXPECT_EQ(flatten(config_from("cuda_graphs: false")), unset);
  EXPECT_EQ(with_all_defaults(unset)["cuda_graphs"], false);
  EXPECT_EQ(with_all_defaults(flatten(config_from("cuda_graphs: true")))["cuda_graphs"], true);
  EXPECT_THAT([] { config_from("device: cpu\ncuda_graphs: true"); },
              refused_with("c.yaml:2: cuda_graphs: needs a GPU"));
  EXPECT_THAT([] { config_from("task: collectives\ncuda_graphs: true"); },
              refused_with("the task collectives has none"));
}

TEST(Config, TagsMayHaveNames) {
  const Names expected = {"owner=vision", "site=a+b"};
  for (const std::string text :
       {"tags: {site: [a, b], owner: vision}", "tags:\n  - owner: vision\n  - site=a+b",
        "tags.site: [a, b]\ntags.owner: vision"}) {
    EXPECT_EQ(config_from(text).tags, expected) << text;
  }
  EXPECT_EQ(config_from("tags: old", {"tags={owner: vision, site: [a, b]}"}).tags, expected);
  EXPECT_EQ(config_from("tags: {owner: me, site: a+b, x: y}", {"tags.owner=vision", "tags.x=null"}).tags,
            expected);
  EXPECT_THAT([] { config_from("tags: {a: {b: c}}"); }, refused_with("c.yaml:1: the tag 'a' takes a value"));
}

TEST(Names, OtherToolsWordsAndSlipsLeadToTheRightKey) {
  const std::map<std::string, std::string> hints = {{"optimizer.lr=1", "optimizer.learning_rate"},
                                                    {"lr=1", "optimizer.learning_rate"},
                                                    {"train.learningRate=1", "optimizer.learning_rate"},
                                                    {"optim.name=sgd", "optimizer.name"},
                                                    {"scheduler.name=cosine", "schedule.name"},
                                                    {"optimizer.eps=1", "optimizer.epsilon"},
                                                    {"data.std=1", "data.deviation"},
                                                    {"aggregation.rank=4", "aggregation.powersgd_rank"},
                                                    {"data.batch_size=1", "train.batch_size"},
                                                    {"epohcs=1", "train.epochs"},
                                                    {"gradient_accumulation_steps=2", "train.accumulate"},
                                                    {"schedule.warmup_steps=9", "schedule.warmup"},
                                                    {"model.name=mlp", "model"},
                                                    {"device=gpu", "cuda"},
                                                    {"precision=bfloat16", "bf16"},
                                                    {"precision=float16", "fp16"},
                                                    {"schedule.name=CosineAnnealingLR", "cosine"},
                                                    {"inject.phase=backward", "backprop"}};
  for (const auto& [setting, name] : hints)
    EXPECT_THAT([&] { config_from("seed: 1", {setting}); }, refused_with("did you mean '" + name + "'"));
}

TEST(Names, NothingIsGuessedWhenNothingIsNear) {
  const auto refused_without_a_guess = [](const std::string& remedy) {
    return testing::ThrowsMessage<InputError>(
        testing::AllOf(testing::HasSubstr(remedy), testing::Not(testing::HasSubstr("did you mean"))));
  };
  const std::map<std::string, std::string> remedies = {
      {"data.num_workers=4", "this section has path, image_size"},
      {"optimizer.amsgrad=1", "learning_rate"},
      {"dropout=0.1", "--list keys"},
      {"wandb.name=a", "--list keys"},
      {"optimizer.name=lamb", "(valid: sgd, adam, adamw)"},
      {"backend=ucc", "gloo"}};
  for (const auto& [setting, remedy] : remedies)
    EXPECT_THAT([&] { config_from("seed: 1", {setting}); }, refused_without_a_guess(remedy)) << setting;
  EXPECT_THAT([] { Flags({.flags = {{"output", "DIR", ""}}}, {"--verbose"}); },
              refused_without_a_guess("--output"));
  EXPECT_EQ(unknown_name("model", "gpt3", {"mlp", "resnet9"}), "unknown model 'gpt3' (valid: mlp, resnet9)");
}

TEST(Paths, ATildeMeansTheHomeFolder) {
  const std::string home = expand_home("~");
  ASSERT_TRUE(fs::path(home).is_absolute());
  const Config config = config_from("model: ~/a.pt\nname: ~/name", {"data.path=~/images"});
  EXPECT_EQ(config.model, fs::path(home) / "a.pt");
  EXPECT_EQ(config.data.path, fs::path(home) / "images");
  EXPECT_EQ(config.name, "~/name");
  for (const std::string path : {"./~/a", "a~", "~no such user/a"}) EXPECT_EQ(expand_home(path), path);
  EXPECT_TRUE(fs::path(expand_home("~root/a")).is_absolute());
  EXPECT_THAT(split_words(expand_home_in_command("~/run --hosts=~/h '~/text' a~")),
              testing::ElementsAre(home + "/run", "--hosts=" + home + "/h", "~/text", "a~"));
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
