#pragma once

#include <memory>
#include <string>
#include <vector>

#include "tools/press/input/workload.h"
#include "tools/press/text.h"

namespace flare::press {

struct HttpCalls {
  std::string url;
  // Without files there is one request, to the URL.
  std::vector<std::string> request_files = {};
  std::string method = "GET";
  std::string body = {};  // Unless the settings have a body_size.
};

// Each call picks a request by weight. Unless an expectation is about the status, one from 400 up
// is a failure.
Expected<std::unique_ptr<Workload>> NewHttpWorkload(const HttpCalls& calls,
                                                    const CallExtras& extras = {});

}  // namespace flare::press
