"""The parts of tools/bench/peers.

rounds    servers that take turns
http      beside nginx and Go's net/http
grpc      beside gRPC C++ and tonic
tls       the same under TLS: calls and handshakes
streams   the same for streams
scale     onward calls and ten times the usual load, beside the floor
headline  the README's chart
"""
