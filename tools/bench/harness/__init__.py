"""What the benchmark commands share.

command       the options and the main function of a benchmark
process       CPUs to pin to, and a server to measure
peer_servers  nginx, Go's net/http and gRPC C++, built and started
load          one run of the driver or of press against a server
http_load     one run of wrk, ab or h2load
open_loop     calls on a schedule, each with its fate
report        Markdown tables, and the sections of docs/benchmarks/results.md
chart         SVG charts, by matplotlib
"""
