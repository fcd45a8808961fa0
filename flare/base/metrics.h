// Figures of the application's own, which every server shows at /metrics.
//
//   static flare::Counter orders("shop_orders_total", "Orders placed.", {{"region", "eu"}});
//   orders.Add();
//
// An object is one series, and is shown for as long as it lives. For another value of a label, make
// another with the same name. Names are Prometheus's, [a-zA-Z_][a-zA-Z0-9_]*; a bad one ends the
// process. All are thread-safe. Each thread counts by itself, so counting takes a few nanoseconds
// however many do it.
#pragma once

#include <chrono>
#include <memory>
#include <string>
#include <utility>
#include <vector>

namespace flare {

using MetricLabels = std::vector<std::pair<std::string, std::string>>;

// A total that only grows.
class Counter {
 public:
  Counter(std::string name, std::string help, MetricLabels labels = {});
  ~Counter();

  // An amount below zero counts for nothing.
  void Add(double amount = 1);
  double Get() const;

 private:
  struct State;
  const std::unique_ptr<State> state_;
};

// A value that goes up and down. All threads write the same one.
class Gauge {
 public:
  Gauge(std::string name, std::string help, MetricLabels labels = {});
  ~Gauge();

  void Set(double value);
  void Add(double amount);
  double Get() const;

 private:
  struct State;
  const std::unique_ptr<State> state_;
};

// How many values were at most each of some bounds.
class Histogram {
 public:
  // `bounds` must ascend. With none, they suit times in seconds, from 10 us to 10 s.
  Histogram(std::string name, std::string help, MetricLabels labels = {},
            std::vector<double> bounds = {});
  ~Histogram();

  void Observe(double value);
  void Observe(std::chrono::duration<double> time) { Observe(time.count()); }

 private:
  struct State;
  const std::unique_ptr<State> state_;
};

}  // namespace flare
