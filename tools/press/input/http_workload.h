#pragma once

#include <memory>
#include <string>
#include <vector>

#include "tools/press/input/workload.h"
#include "tools/press/text.h"

namespace flare::press {

struct HttpCall {
  std::string method;
  std::string target;                // The path and the query.
  std::vector<std::string> headers;  // Each "Name: value".
  std::string body;                  // Unless the settings have a body_size.
};

// Makes one plain HTTP request over and over. A status from 400 up is a failure.
Expected<std::unique_ptr<Workload>> NewHttpWorkload(const HttpCall& call);

}  // namespace flare::press
