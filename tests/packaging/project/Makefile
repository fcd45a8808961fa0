# A user's build without CMake.

CXXFLAGS = -std=c++20 -O2 -fPIC $(shell pkg-config --cflags flare)
LDLIBS = $(shell pkg-config --libs flare)
GENERATED = greeter.pb.o greeter.flare.pb.o

hello: hello.o $(GENERATED)
	$(CXX) -o $@ $^ $(LDLIBS)

hello.o $(GENERATED): greeter.flare.pb.h

%.pb.cc %.pb.h %.flare.pb.cc %.flare.pb.h: %.proto
	protoc $(shell pkg-config --variable=protoc_flags flare) -I. --cpp_out=. --flare_out=. $<

greet.o greeter_library.o: greeter.flare.pb.h

greet: greet.o $(GENERATED)
	$(CXX) -o $@ $^ $(LDLIBS)

libgreeter_library.so: greeter_library.o $(GENERATED)
	$(CXX) -shared -Wl,--no-undefined,-Bsymbolic-functions -o $@ $^ $(LDLIBS)

stores: stores.o
	$(CXX) -o $@ $^ $(shell pkg-config --libs flare-postgres flare-redis)
