#include "trainer/job/job.hpp"

#include <c10/util/Exception.h>

#include <random>

#include "catalog/backends.hpp"
#include "core/text.hpp"
#include "core/version.hpp"
#include "models/kernels/tuned.hpp"
#include "record/archive.hpp"
#include "trainer/comm/mpi_session.hpp"
#include "trainer/config/keys.hpp"
#include "trainer/job/agreement.hpp"
#include "trainer/job/checkpoint.hpp"
#include "trainer/job/checkpoint_choice.hpp"
#include "trainer/job/gather.hpp"
#include "trainer/launch/host.hpp"
#include "trainer/launch/link_rate.hpp"
#include "trainer/tasks/collectives/trials.hpp"
#include "trainer/tasks/rehearse/rehearsal.hpp"

namespace lockstep {
namespace {

/// Paths and the interface may differ by host. What they lead to is compared once it is loaded.
Json common_settings(const Request& request) {
  Json settings = with_all_defaults(flatten(request.config));
  for (const char* key :
       {"name", "data.path", "rehearse.from", "rehearse.model", "interface", "memory_limit_gb"})
    settings.erase(key);
  settings["model"] = fs::path(request.config.model).filename();
  settings["initial_weights"] = fs::path(request.config.initial_weights).filename();
  settings["--resume"] = request.resume;
  return settings;
}

std::string fresh_run_id() {
  std::random_device entropy;
  return fmt::format("{:08x}{:08x}", entropy(), entropy());
}

}  // namespace

Job::Job(Session& session, Request request)
    : session_(session), request_(std::move(request)), config_(request_.config) {
  if (config_.task == "collectives" && (config_.collectives.links || config_.collectives.compute) &&
      session_.rank() == 0)
    session_.watchdog().on_abort([this](const std::string& reason) { record_absence(reason); });
}

/// An acceptance test that a dead host keeps from starting must leave that verdict, or an earlier pass in its
/// folder would stand.
void Job::record_absence(const std::string& reason) {
  const std::optional<int> lost = session_.watchdog().lost_rank();
  if (lost == 0) return;  // The store has gone.
  try {
    const Config& config = request_.config;
    Layout layout{request_.output, fmt::format("{}-{}", config.backend, session_.size())};
    layout.claim();
    const std::string run_id = fresh_run_id();
    Journal journal(layout.journal(0, run_id));
    journal.event("start", {{"run_id", run_id},
                            {"rank", 0},
                            {"workers", session_.size()},
                            {"host", host_name()},
                            {"unix_s", unix_seconds()},
                            {"config", flatten(config)},
                            {"environment", host_environment()}});
    journal.event("hosts", {{"names", session_.connected_hosts()}});
    journal.event("finish",
                  {{"status", "incomplete"}, {"error", reason}, {"lost_rank", lost ? Json(*lost) : Json()}});
    journal.flush();
  } catch (const std::exception& error) {
    fmt::print(stderr, "harness: warning: the failed start is not recorded: {}\n", brief_message(error));
  }
}

int Job::run() {
  place();
  connect();
  if (request_.resume) {
    resumption_ = fetch_checkpoint(session_, *host_, layout_, config_);
    layout_.repeat = resumption_->repeat;
  }
  // Of a launch on another host, only a resume has learned that it is dead, by watching its heartbeat.
  session_.agree([this] { remove_abandoned_files(layout_); });
  if (resumption_ && already_complete()) return exit_status::done;
  try {
    open_journal();
    record_start();
    if (const std::optional<Stop> stop = perform()) {
      finish(RankPosition::Fate::killed, stop->reason, std::max(0, stop->status - exit_status::signal_base));
      if (!trainer_) pack();
      task_->say(trainer_ ? fmt::format("{}; wrote {}. Go on with --resume.", stop->reason,
                                        layout_.checkpoint().string())
                          : stop->reason);
      return stop->status;
    }
    finish(RankPosition::Fate::finished, "");
    session_.agree([this] {
      if (const auto failure = journal_->failure()) throw RunError("{}", *failure);
    });
  } catch (const AgreedError& error) {
    if (error.status() == exit_status::bad_input) {
      withdraw();
      throw;
    }
    if (!task_) throw;
    finish(RankPosition::Fate::failed, error.what());
    if (std::ranges::none_of(session_.all_gather(journal_->failure().has_value()),
                             [](const Json& full) { return full == true; }))
      pack();
    throw;
  }
  pack();
  return exit_status::done;
}

void Job::place() {
  require_alike(
      session_, "version",
      {{"Lockstep", version()}, {"the commit", commit()}, {"LibTorch", libtorch_facts()["libtorch"]}});
  require_alike(session_, "config", common_settings(request_));
  rank_hardware_ = hardware_from_json(session_.all_gather(
      hardware_to_json(own_hardware(config_.device == "cpu" ? GpuInventory() : probe_gpus()))));
  Names hosts;
  for (const RankHardware& hardware : rank_hardware_) hosts.push_back(hardware.host);
  session_.watchdog().name_hosts(hosts);
  session_.agree([this] {
    placement_ = place_rank(config_, rank_hardware_, session_.rank());
    if (config_.inject.rank >= session_.size())
      throw config_.error("inject.rank",
                          fmt::format("ranks count from 0, and this launch has {}", session_.size()));
    if (placement_.backend == "mpi") check_mpi_launcher(session_.launch());
    if (placement_.device == "cuda") gpu_ = open_gpu(placement_.gpu, config_.precision);
  });
  // The archive must name the kernels that really run, so the key becomes `stock` where the tuned ones
  // cannot.
  const std::vector<Json> able = session_.all_gather(has_tuned_kernels());
  if (gpu_ || !is_built_in_model(config_.model) || config_.precision != "fp32" ||
      std::ranges::count(able, Json(false)) > 0)
    config_.kernels = "stock";
  config_.device = placement_.device;
  config_.backend = placement_.backend;
  config_.threads = placement_.threads;
  flushes_denormals_ = prepare_compute_threads(placement_.threads);
  check_thread_binding(rank_hardware_, session_.all_gather(compute_thread_cpus()), placement_);
  for (const std::string& note : placement_.notes) {
    if (session_.rank() == 0) fmt::print(stderr, "harness: note: {}\n", note);
  }
  layout_ = {request_.output, fmt::format("{}-{}", config_.backend, session_.size())};
}

void Job::connect() {
  session_.choose_interface(config_.interface, placement_.hosts == 1);
  const auto join = [this](const std::string& backend, Device& device) {
    return std::make_unique<Communicator>(make_backend(backend, session_, device), device, session_.rank(),
                                          session_.size(), &session_.watchdog());
  };
  host_ = join(backend_named(config_.backend).needs_gpus ? usual_cpu_backend : config_.backend, cpu_);
  if (gpu_) gpu_group_ = join(config_.backend, *gpu_);
}

/// A finished job that is queued again with --resume should end at once.
bool Job::already_complete() const {
  bool complete = false;
  session_.agree([&] {
    if (session_.rank() != 0 || !fs::exists(layout_.archive())) return;
    const Run done = read_archive(Members(layout_.archive()));
    complete = done.complete() && is_same_request(done.recorded.config, config_);
    if (complete) fmt::print(stderr, "{} is complete; there is nothing to resume\n", done.path);
  });
  return session_.all_gather(complete).front();
}

void Job::open_journal() {
  const bool continues = resumption_ && !resumption_->resharded_from;
  session_.agree([&] {
    if (session_.rank() == 0 && (!continues || fs::exists(layout_.archive()))) layout_.claim();
  });
  const Json claim =
      session_.all_gather({layout_.repeat, continues ? resumption_->run_id : fresh_run_id()}).front();
  layout_.repeat = claim[0];
  run_id_ = claim[1];
  const fs::path path = layout_.journal(session_.rank(), run_id_);
  session_.agree([&] {
    make_folder(layout_.journals());
    claim_.emplace(path);
  });
  // Only now that every rank holds its journal is it certain that no other launch is writing this run.
  session_.agree([&] {
    if (continues) {
      raise_journal_version(resumption_->journal);
      claim_->rewind_to(std::exchange(resumption_->journal, {}));
    }
    journal_ = std::make_unique<Journal>(path);
  });
  const double origin_s = continues ? monotonic_seconds() - resumption_->time_s : request_.launched_s;
  task_ = std::make_unique<TaskContext>(config_, session_, rank_hardware_, gpu_ ? *gpu_ : cpu_,
                                        gpu_ ? *gpu_group_ : *host_, *host_, *journal_, origin_s);
  session_.watchdog().on_abort(
      [this](const std::string& reason) { finish(RankPosition::Fate::let_down, reason); });
}

void Job::record_start() {
  Json environment = host_environment();
  environment.update(libtorch_facts());
  environment.update(task_->device.facts());
  environment.update({{"threads", placement_.threads},
                      {"flush_denormals", flushes_denormals_},
                      {"mpi", mpi_version()},
                      {"launcher", session_.launch().launcher},
                      {"interface", session_.interface().name},
                      {"link_gbps", or_null(link_gbps(session_.interface().name,
                                                      backend_named(config_.backend).needs_gpus))}});
  environment.update(task_->group.facts());
  journal_->event("start", {{"run_id", run_id_},
                            {"rank", session_.rank()},
                            {"workers", session_.size()},
                            {"hosts", placement_.hosts},
                            {"host", rank_hardware_[session_.rank()].host},
                            {"unix_s", unix_seconds()},
                            {"at_s", task_->now_s()},
                            {"config", flatten(config_)},
                            {"environment", environment}});
  // A rehearsal sleeps through its compute, so its ranks can share processors.
  if (!placement_.oversubscribed.empty() && config_.task != "rehearse")
    task_->warn(Flaw::oversubscribed,
                placement_.oversubscribed + ", so the times show contention, not scaling");
  if (is_debug_build()) task_->warn(Flaw::debug, "this is a debug build, so its times are not the product's");
  if (placement_.gpu_unused)
    task_->warn(Flaw::gpu_unused,
                "a GPU is present, but this build has no CUDA; build with scripts/build --cuda");
  if (const InjectConfig& inject = config_.inject; inject.delay_ms > 0) {
    task_->warn(Flaw::injected,
                fmt::format("{} ms were injected into {} on {}", inject.delay_ms, inject.phase,
                            inject.rank ? fmt::format("rank {}", *inject.rank) : "every rank"));
  }
  if (config_.inject.flip_bit)
    task_->warn(Flaw::flipped_bit,
                fmt::format("inject.flip_bit planted a fault on rank {}", config_.inject.rank.value_or(0)));
  journal_->flush();
}

std::optional<Stop> Job::perform() {
  const std::string where = fmt::format(
      "{} of {}, {} over {}{}", count_of(session_.size(), "worker"), count_of(placement_.threads, "thread"),
      config_.device, config_.backend, placement_.reason.empty() ? "" : " (" + placement_.reason + ")");
  if (config_.task == "rehearse") return rehearse(where);
  if (config_.task == "collectives") {
    task_->say("collectives: " + where);
    Watchdog::catch_signals();
    return run_trials(*task_);
  }
  session_.agree([this] {
    trainer_ = std::make_unique<Trainer>(*task_);
    if (resumption_) {
      trainer_->restore(std::exchange(resumption_->snapshot, {}),
                        {resumption_->place, resumption_->config, layout_.journal(session_.rank(), run_id_),
                         resumption_->resharded_from});
    }
  });
  if (resumption_) fetch_sharded_state(session_, *host_, *resumption_, trainer_->strategy());
  session_.agree([this] { trainer_->prepare_steps(); });
  Json setup = trainer_->describe();
  require_alike(session_, "dataset", setup["data"]);
  require_alike(session_, "model", setup["model"]);
  setup["seconds"] = monotonic_seconds() - request_.launched_s;
  journal_->event("setup", setup);
  task_->say(fmt::format("{} on {}: {}", printable(config_.model), printable(text_at(setup["data"], "name")),
                         where));

  Watchdog::catch_signals();
  stall_notes_.emplace(session_.watchdog(), *journal_);
  CheckpointWriter checkpoints(*task_, layout_, run_id_, resumption_ ? resumption_->ancestors : Names());
  std::optional<Stop> stop = trainer_->run([&](const Snapshot& snapshot) { checkpoints.save(snapshot); });
  fingerprint_ = trainer_->strategy().fingerprint();
  if (!stop && config_.save_weights) save_weights();
  return stop;
}

std::optional<Stop> Job::rehearse(const std::string& where) {
  std::optional<Rehearsal> rehearsal;
  session_.agree([&] { rehearsal.emplace(*task_); });
  const Json setup = rehearsal->describe();
  require_alike(session_, config_.rehearse.model.empty() ? "rehearse.from" : "rehearse.model",
                setup["model"]);
  journal_->event("setup", setup);
  task_->warn(Flaw::rehearsal, "the collectives are real, but timed waits stood in for all compute");
  task_->say(fmt::format("{}: {}", printable(text_at(setup["model"], "name")), where));
  if (!config_.rehearse.from.empty() && (config_.rehearse.compute_ms || config_.rehearse.gradient_mb))
    task_->say("rehearse.from is set, so rehearse.compute_ms and rehearse.gradient_mb are not used");
  Watchdog::catch_signals();
  return rehearsal->run();
}

/// Sharded weights are gathered while they are written, so rank 0 must go on to the end even if a write
/// fails.
void Job::save_weights() {
  std::optional<AtomicFile> file;
  session_.agree([&] {
    if (session_.rank() == 0) file.emplace(layout_.weights());
  });
  std::exception_ptr failure;
  const ByteSink write = [&](std::string_view bytes) {
    try {
      if (!failure) file->write(bytes);
    } catch (const Error&) {
      failure = std::current_exception();
    }
  };
  trainer_->strategy().save_weights(file ? write : nullptr);
  session_.agree([&] {
    if (failure) std::rethrow_exception(failure);
    if (file) file->commit();
  });
}

void Job::finish(RankPosition::Fate fate, const std::string& error, int signal) {
  if (!journal_ || finished_.exchange(true)) return;
  if (stall_notes_) stall_notes_->note_end(fate, signal);
  const Status unfinished = fate == RankPosition::Fate::failed ? Status::failed : Status::incomplete;
  const std::string_view status =
      name_of(fate == RankPosition::Fate::finished ? Status::complete : unfinished);
  const std::optional<int> lost = session_.watchdog().lost_rank();
  journal_->event("finish", {{"status", status},
                             {"error", or_null(error)},
                             {"lost_rank", lost ? Json(*lost) : Json()},
                             {"at_s", task_ ? Json(task_->now_s()) : Json()},
                             {"peak_memory_bytes", peak_memory_bytes()},
                             {"peak_gpu_bytes", gpu_ ? or_null(gpu_->peak_memory_bytes()) : Json()},
                             {"parameters_crc32", or_null(fingerprint_)}});
  journal_->flush();
}

void Job::pack() {
  std::vector<JournalCopy> journals(session_.size());
  for (int rank = 0; rank < session_.size(); ++rank)
    journals[rank] = {rank, rank, layout_.journal(rank, run_id_)};
  const std::optional<Run> run = gather_archive(session_, *host_, journals, layout_.archive());
  session_.barrier();
  std::error_code ignored;
  fs::remove(layout_.journal(session_.rank(), run_id_), ignored);
  claim_.reset();
  remove_empty_folders();
  if (run) fmt::print("{}", request_.summarize(*run));
  static_cast<void>(std::fflush(stdout));  // Before any error, which goes to the other stream.
}

/// A launch that was refused for bad input measured nothing, so the output folder is left as this launch
/// found it.
void Job::withdraw() {
  finished_ = true;
  stall_notes_.reset();
  if (journal_) journal_->flush();
  if (claim_) claim_->undo();
  remove_empty_folders();
}

void Job::remove_empty_folders() {
  session_.barrier();
  if (run_id_.empty()) return;
  std::error_code not_empty;
  fs::remove(layout_.journals(), not_empty);
  if (layout_.repeat > 1) fs::remove(layout_.folder(), not_empty);
}

void Job::abort(const std::exception& error) {
  // The store fails when rank 0 has gone, which is no failure of this rank's.
  if (dynamic_cast<const PeerError*>(&error) != nullptr ||
      dynamic_cast<const c10::DistError*>(&error) != nullptr)
    session_.watchdog().abort_for_peer(brief_message(error));
  std::string reason = fmt::format("rank {} on {}: {}", session_.rank(), host_name(), explain_failure(error));
  finish(RankPosition::Fate::failed, reason);
  if (journal_) reason += fmt::format(". What was measured is in {}", layout_.journals().string());
  session_.watchdog().abort(reason, status_of(error));
}

}  // namespace lockstep
