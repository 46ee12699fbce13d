/* Calls demur_entry on each row of rows.bin, and writes to results.bin the ticks that it took,
 * its stack in bytes and its answer. The file starts with the struct `given`. */

#include <stdint.h>

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define TIMER_CONTROL REGISTER(0xE000E010)
#define TIMER_RELOAD REGISTER(0xE000E014)
#define TIMER_VALUE REGISTER(0xE000E018)
#define COPROCESSOR_ACCESS REGISTER(0xE000ED88)

#define TIMER_PERIOD 0x1000000u
#define PAINT 0xA5C3E187u
#define PAINTED_WORDS 65536
#define MOST_ANSWER_WORDS 65536

enum { OPEN = 0x01, WRITE = 0x05, READ = 0x06, SEEK = 0x0A, EXIT = 0x18 }; /* semihosting */
enum { READ_BINARY = 1, WRITE_BINARY = 5, FINISHED = 0x20026, FAILED = 0x20023 };

extern uint32_t stack_top[];
void *demur_input(void); /* where a row goes; a call may overwrite it */
void demur_entry(const void *input, void *answer);
void reset(void);

static void *input;
static struct {
    uint32_t row_bytes, answer_words, rows, timed;
} given;
static struct {
    uint32_t ticks, stack, answer[MOST_ANSWER_WORDS];
} result;
static volatile uint32_t periods;

static uintptr_t ask_host(uintptr_t operation, uintptr_t argument)
{
    register uintptr_t r0 __asm__("r0") = operation;
    register uintptr_t r1 __asm__("r1") = argument;
    __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
    return r0;
}

static uintptr_t file_operation(uintptr_t operation, uintptr_t a, uintptr_t b, uintptr_t c)
{
    const uintptr_t arguments[] = {a, b, c};
    return ask_host(operation, (uintptr_t)arguments);
}

static void fault(void)
{
    ask_host(EXIT, FAILED);
}

static void count_period(void)
{
    periods++;
}

static uint32_t ticks_of_a_call(void)
{
    periods = 0;
    TIMER_RELOAD = TIMER_PERIOD - 1;
    TIMER_VALUE = 0;
    TIMER_CONTROL = 7; /* on, with its interrupt, at the processor's clock */
    demur_entry(input, result.answer);
    TIMER_CONTROL = 4;
    return periods * TIMER_PERIOD + (TIMER_PERIOD - TIMER_VALUE) % TIMER_PERIOD;
}

/* In a call of its own, since the timer's interrupt uses the stack too. */
static uint32_t stack_of_a_call(void)
{
    volatile uint32_t *top;
    __asm__ volatile("mov %0, sp" : "=r"(top));
    volatile uint32_t *word = top - PAINTED_WORDS;
    for (volatile uint32_t *each = word; each < top; each++) {
        *each = PAINT;
    }
    demur_entry(input, result.answer);
    while (word < top && *word == PAINT) {
        word++;
    }
    return (uint32_t)(top - word) * sizeof *word;
}

static void read_row(uintptr_t file, uint32_t row)
{
    file_operation(SEEK, file, sizeof given + row * given.row_bytes, 0);
    file_operation(READ, file, (uintptr_t)input, given.row_bytes);
}

static __attribute__((noinline)) void answer_rows(void)
{
    const uintptr_t rows = file_operation(OPEN, (uintptr_t) "rows.bin", READ_BINARY, 8);
    const uintptr_t results = file_operation(OPEN, (uintptr_t) "results.bin", WRITE_BINARY, 11);
    input = demur_input();
    file_operation(READ, rows, (uintptr_t)&given, sizeof given);
    for (uint32_t row = 0; row < given.rows; row++) {
        read_row(rows, row);
        if (!given.timed) { /* a trace counts from the first of these marks to the second */
            __asm__ volatile("demur_step.inputs.%=:" ::: "memory");
            demur_entry(input, result.answer);
            __asm__ volatile("demur_step..%=: nop" ::: "memory");
            continue;
        }
        result.stack = stack_of_a_call();
        read_row(rows, row);
        result.ticks = ticks_of_a_call();
        file_operation(WRITE, results, (uintptr_t)&result, 4 * (2 + given.answer_words));
    }
}

void reset(void)
{
#if defined(__ARM_FP)
    COPROCESSOR_ACCESS |= 0xFu << 20;
    __asm__ volatile("dsb\nisb");
#endif
    answer_rows();
    ask_host(EXIT, FINISHED);
}

__attribute__((section(".vectors"), used)) static const struct {
    uint32_t *stack;
    void (*handlers[15])(void);
} vectors = {stack_top, {reset, fault, fault, fault, fault, fault, [14] = count_period}};
