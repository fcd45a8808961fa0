// Plain HTTP requests, from the .http files that editors' REST clients use:
//
//   ### create:3
//   POST /items/{{uuid}}
//   Content-Type: application/json
//
//   {"count": {{random 1 9}}}
//
// A list of paths, each on its line with or without a method, is such a file too.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "flare/http/request.h"
#include "tools/press/input/headers.h"
#include "tools/press/input/placeholder.h"
#include "tools/press/text.h"

namespace flare::press {

struct HttpPattern {
  // `method` may be in any case.
  static Expected<HttpPattern> Parse(std::string_view method, std::string_view target);

  bool varies() const;

  std::string name;  // Like "GET /items", without the query.
  HttpMethod method = HttpMethod::Get;
  Pattern target;
  std::vector<Header> headers;
  Pattern body;
};

// Requests that share a name and a weight.
struct HttpEntry {
  std::string name;
  double weight = 1;
  std::vector<HttpPattern> requests;
};

// Where a file's requests go.
struct HttpBase {
  std::string origin;  // Like "http://10.0.0.1:80". A whole URL in the file must start with it.
  std::string path;    // Comes before the paths of the file.
};

// Gives at least one entry. A refusal names `source` and the line.
Expected<std::vector<HttpEntry>> ParseHttpRequests(std::string_view text, std::string_view source,
                                                   const HttpBase& base);

// Splits an http:// or https:// URL. The origin always has a port, and the path starts with "/".
HttpBase SplitUrl(std::string_view url);

}  // namespace flare::press
