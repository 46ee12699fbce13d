# For the fastest code on this machine alone: make ARCH=-march=native
CFLAGS ?= {{ flags }} -Wall -Wextra -pedantic $(ARCH)
LDLIBS = -lm

all: example selftest

example selftest: %: %.o {{ name }}.o

example.o selftest.o {{ name }}.o: {{ name }}.h

test: selftest
	./selftest

clean:
	rm -f example selftest example.o selftest.o {{ name }}.o

.PHONY: all test clean
