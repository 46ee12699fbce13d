# For the fastest code on this machine alone: make ARCH=-march=native
CFLAGS ?= {{ flags }} -Wall -Wextra -pedantic $(ARCH)
LDLIBS = -lm

all: example selftest

example selftest: %: examples/%.c {{ name }}.o
	$(CC) $(CPPFLAGS) $(CFLAGS) $(LDFLAGS) $^ $(LDLIBS) -o $@

{{ name }}.o: {{ name }}.h

test: selftest
	./selftest

clean:
	rm -f example selftest {{ name }}.o

.PHONY: all test clean
