/* Marks where each step of the model begins. Define it to time the steps. */
#ifndef DEMUR_STEP
#define DEMUR_STEP(name) ((void)0)
#endif

/* Layers skip inputs that are zero. Define this as 0 to make their time the same for every row. */
#ifndef DEMUR_SKIP_ZEROS
#define DEMUR_SKIP_ZEROS 1
#endif
