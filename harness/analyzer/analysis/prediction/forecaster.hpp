#pragma once

#include "analyzer/analysis/prediction/predict.hpp"

namespace lockstep {

/// Answers the scenarios from one Evidence.
class Forecaster {
 public:
  Forecaster(const Evidence& evidence, const Scenarios& scenarios);

  Forecast forecast() &&;

 private:
  void add_combinations();
  void add_cases();
  SyncSettings sync_of_case(const AskedCase& asked) const;
  std::vector<double> batches(const std::vector<double>& asked);

  /// False if the simulator cannot reproduce the runs that these settings rest on.
  bool reproduces(const SyncSettings& sync);

  MethodForecast method_of(const SyncSettings& sync) const;
  JobRequest request_for(const SyncSettings& sync, Cluster cluster, double batch_setting) const;
  StatedLinks links_with(std::optional<double> gbps) const;
  std::optional<PredictedPoint> point_of(const JobRequest& request, const StatedLinks& links,
                                         Provenance& provenance);
  double lone_step_s(const SyncSettings& sync, double batch);
  bool shows_lone_step() const;
  void find_efficiency_limit(const SyncSettings& sync, double batch, PredictedLine& line);

  const Scenarios& scenarios_;
  Predictor predictor_;
  const Evidence& evidence_;
  int workers_per_host_;
  Forecast forecast_;
  std::vector<std::pair<SyncSettings, bool>> checked_;
};

}  // namespace lockstep
