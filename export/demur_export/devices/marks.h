/* Each step of a model becomes a symbol, which takes no instruction and shows in a trace. */
#define DEMUR_STEP(name) __asm__ volatile("demur_step." #name ".%=:" ::: "memory")
