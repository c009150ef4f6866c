#include "analyzer/analysis/prediction/predictor.hpp"

#include "core/error.hpp"

namespace lockstep {

Predictor::Predictor(Evidence evidence, StatedJob stated) : evidence_(std::move(evidence)), stated_(stated) {
  if (evidence_.is_step_table() && !evidence_.profiles().empty()) {
    std::vector<TimedStep> rows;
    for (const RunProfile* row : evidence_.profiles())
      rows.push_back({row->cluster, row->compute.batch, row->step_s, row->run->as<StepTableRow>().sync_s});
    table_ = fit_step_table(rows);
    lumped_ = std::make_shared<LumpedNetwork>(table_->network);
  } else if (!evidence_.knows_bytes()) {
    lumped_ = std::make_shared<LumpedNetwork>(lumped_network(evidence_));
  } else {
    swept_ = {swept_level(evidence_, /*between_hosts=*/false),
              swept_level(evidence_, /*between_hosts=*/true)};
  }
}

JobRequest Predictor::request_of(const Run& run) const {
  return {without_unused_settings(sync_of(run)), cluster_of(run),
          batch_setting(run) / (evidence_.strong() ? run.workers : 1)};
}

std::optional<SimulatedJob> Predictor::job(const JobRequest& request, Provenance& provenance) const {
  if (!table_) return fitted_job(evidence_, stated_, request, provenance);
  if (request.sync != evidence_.profiles().front()->sync) return std::nullopt;
  provenance.credit(ForecastSource::Part::compute, &evidence_.sample());
  return table_->job_on(request.cluster.hosts);
}

Predictor::Levels Predictor::levels(const SyncSettings& sync, bool use_sweeps) const {
  auto known = std::ranges::find(trained_, sync, &decltype(trained_)::value_type::first);
  if (known == trained_.end()) {
    const std::optional<SyncSettings> alike = stated_.gradient_bytes ? std::nullopt : std::optional(sync);
    trained_.emplace_back(sync, Levels{trained_level(evidence_, alike, /*between_hosts=*/false),
                                       trained_level(evidence_, alike, /*between_hosts=*/true)});
    known = std::prev(trained_.end());
  }
  Levels chosen = known->second;
  for (std::size_t level = 0; use_sweeps && level < chosen.size(); ++level) {
    if (swept_.at(level).level) chosen.at(level) = swept_.at(level);
  }
  return chosen;
}

std::shared_ptr<const Network> Predictor::network(const SyncSettings& sync, const StatedLinks& links,
                                                  bool use_sweeps) const {
  if (lumped_) return lumped_->knows_within_host() || lumped_->knows_between_hosts() ? lumped_ : nullptr;
  const auto [within, between] = levels(sync, use_sweeps);
  if (!within.level && !between.level && !links.between_gbps && !links.within_gbps) return nullptr;
  return std::make_shared<MeasuredNetwork>(evidence_.sample().backend, within.level, between.level, links);
}

void Predictor::describe_lumped_link(bool between_hosts, Provenance& provenance) const {
  using Part = ForecastSource::Part;
  if (!between_hosts && !lumped_->knows_within_host())
    return provenance.note(ForecastCaveat::Kind::local_link_unknown);
  const bool stands_in = between_hosts && !lumped_->knows_between_hosts();
  if (stands_in) provenance.note(ForecastCaveat::Kind::link_within_host);
  const Part part = between_hosts ? Part::link_between_hosts : Part::link_within_host;
  if (table_) return provenance.credit(part, &evidence_.sample());
  for (const RunProfile* each : evidence_.profiles()) {
    if (each->cluster.workers > 1 && (each->cluster.hosts > 1) == (between_hosts && !stands_in))
      provenance.credit(part, each->run);
  }
}

void Predictor::describe_link(const SyncSettings& sync, const StatedLinks& links, bool between_hosts,
                              Provenance& provenance) const {
  using enum ForecastCaveat::Kind;
  using Part = ForecastSource::Part;
  if (lumped_) return describe_lumped_link(between_hosts, provenance);
  const auto [within, between] = levels(sync, /*use_sweeps=*/true);
  const LevelEvidence& used = between_hosts && between.level ? between : within;
  const Part part = between_hosts ? Part::link_between_hosts : Part::link_within_host;
  const bool rate_stated = (between_hosts ? links.between_gbps : links.within_gbps).has_value();
  const bool latency_stated = between_hosts && links.latency_s;
  if (rate_stated || latency_stated) provenance.credit(part, nullptr);
  if (rate_stated && latency_stated) return;
  if (!between_hosts && !used.level && !rate_stated) return provenance.note(local_link_unknown);
  if (between_hosts && !between.level && !rate_stated) provenance.note(link_within_host);
  if (between_hosts && !latency_stated && !(used.level && used.level->knows_latency()))
    provenance.note(latency_unknown);
  for (const Run* run : used.runs) {
    provenance.credit(part, run);
    if (!evidence_.profiles().empty() && run->setup.machine != evidence_.sample().setup.machine)
      provenance.note(other_machine, run->setup.machine);
  }
}

void Predictor::note_unmeasured_sizes(const SimulatedStep& step, const SyncSettings& sync,
                                      const StatedLinks& links, Provenance& provenance) const {
  if (lumped_) return;
  const auto [within, between] = levels(sync, /*use_sweeps=*/true);
  for (const Transmission& sent : step.transmissions()) {
    const bool between_hosts = sent.among.hosts > 1;
    const MeasuredNetwork::Level& level = between_hosts && between.level ? between.level : within.level;
    const bool rate_stated = (between_hosts ? links.between_gbps : links.within_gbps).has_value();
    if (level && !rate_stated && sent.among.workers > 1 && sent.bytes > 0 &&
        level->parts(sent).size_error > 0)
      provenance.note(ForecastCaveat::Kind::sizes_unmeasured);
  }
}

std::optional<StepPrediction> Predictor::predict(const JobRequest& request, const StatedLinks& links,
                                                 Provenance& provenance) const {
  using enum ForecastCaveat::Kind;
  std::shared_ptr<const Network> links_used = network(request.sync, links);
  const bool crosses_unknown_link =
      request.cluster.hosts > 1 && !links.between_gbps && !network(request.sync, {});
  if (request.cluster.workers == 1) links_used = std::make_shared<LumpedNetwork>(std::map<int, double>(), 1);
  if (!links_used || crosses_unknown_link) {
    provenance.note(network_unknown);
    return std::nullopt;
  }
  const std::optional<SimulatedJob> simulated = job(request, provenance);
  if (!simulated) {
    provenance.note(method_needs_a_run, describe(request.sync));
    return std::nullopt;
  }
  try {
    const SimulatedStep step(*simulated, request.cluster, request.batch);
    for (const bool between_hosts : {false, true}) {
      if (std::ranges::any_of(step.transmissions(), [&](const Transmission& sent) {
            return sent.among.workers > 1 && (sent.among.hosts > 1) == between_hosts;
          }))
        describe_link(request.sync, links, between_hosts, provenance);
    }
    note_unmeasured_sizes(step, request.sync, links, provenance);
    return step.on(*links_used);
  } catch (const InputError& problem) {
    provenance.note(does_not_fit_cluster, problem.what());
    return std::nullopt;
  }
}

}  // namespace lockstep
