"""What the benchmark commands share.

command    the options and the main function of a benchmark
process    CPUs to pin to, and a server to measure
load       one run of the driver or of press against a server
report     Markdown tables, and the sections of docs/performance.md
chart      SVG line charts
"""
