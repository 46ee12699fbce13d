# For the fastest code on this machine alone: make ARCH=-march=native
CFLAGS ?= -std=c99 -O2 -ffp-contract=fast -Wall -Wextra -pedantic $(ARCH)
LDLIBS = -lm

all: example selftest

example selftest: %: examples/%.c demur_model.o
	$(CC) $(CPPFLAGS) $(CFLAGS) $(LDFLAGS) $^ $(LDLIBS) -o $@

demur_model.o: demur_model.h

test: selftest
	./selftest

clean:
	rm -f example selftest demur_model.o

.PHONY: all test clean
